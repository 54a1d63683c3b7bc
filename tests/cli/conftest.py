"""A real browser, and the page of the shipped records."""

import shutil

import pytest
from made_up import run


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium") or shutil.which("chromium-browser")):
        pytest.skip("needs chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=["--disable-gpu", "--disable-quic"])
        yield browser
        browser.close()


@pytest.fixture
def tab(browser):
    """An offline browser tab, which must make no request and report no error."""
    tab = browser.new_page(offline=True)
    faults = []
    tab.on("pageerror", lambda error: faults.append(error))
    tab.on("console", lambda message: faults.append(message.text))
    tab.on("request", lambda request: request.is_navigation_request() or faults.append(request.url))
    yield tab
    tab.close()
    assert faults == []


@pytest.fixture(scope="session")
def shipped_page(tmp_path_factory):
    run("report", "shipped", "-o", path := tmp_path_factory.mktemp("shipped") / "report.html")
    return path


@pytest.fixture
def shipped_tab(tab, shipped_page):
    tab.goto(shipped_page.as_uri())
    return tab
