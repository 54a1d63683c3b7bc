"""What a reader does on a report's page, in a browser's tab."""

from made_up import run


def open_report(tab, records):
    run("report", records, "-o", path := records / "report.html")
    tab.goto(path.as_uri())


def rows(tab, section):
    """The rows of a section that can be seen, as their cells' texts by heading."""
    return tab.locator(f"#{section} tbody tr:visible").evaluate_all(
        "rows => rows.map(row => Object.fromEntries([...row.cells].map(c => [c.dataset.label, c.innerText.trim()])))"
    )


def search(tab, words):
    tab.get_by_role("searchbox").fill(words)


def follow(tab, link):
    """Click a link to a study, and give that study once it is shown."""
    link.click()
    study = tab.locator(link.get_attribute("href"))
    study.wait_for()
    return study


def shown_title(tab):
    return tab.locator("article:visible h3").inner_text()


def sort_by(tab, section, heading):
    tab.locator(f"#{section}").get_by_role("button", name=heading).first.click()


def unfold(tab, section):
    if (button := tab.locator(f"#{section}").get_by_role("button", name="Show all")).is_visible():
        button.click()


def overflow(tab):
    """How many pixels of the page, or of a table, lie beyond its right edge."""
    return tab.locator("html, .tabular .scroll").evaluate_all(
        "boxes => Math.max(...boxes.map(box => box.scrollWidth - box.clientWidth))"
    )
