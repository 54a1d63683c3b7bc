// Sorts, filters and folds the tables.

const ROWS_WHEN_FOLDED = 15;
const collator = new Intl.Collator("en", { numeric: true });

/** A cell's number if it starts with one, and else its text. A date is text. */
function sortValue(cell) {
  const text = cell.textContent.trim();
  const number = /^[-+]?\d[\d,.]*(e[-+]\d+)?(?![-\w,.])/.exec(text);
  return number ? Number(number[0].replaceAll(",", "")) : text;
}

/** Numbers come before text, and blanks last, in either direction. */
function compareValues(a, b, direction) {
  const rank = value => (typeof value === "number" ? 0 : value === "" || value === "-" ? 2 : 1);
  if (rank(a) !== rank(b)) return rank(a) - rank(b);
  return direction * (typeof a === "number" ? a - b : collator.compare(a, b));
}

class TableSection {
  /** `onChange` is called when the reader has changed what the table should show. */
  constructor(section, onChange) {
    this.section = section;
    this.table = section.querySelector("table");
    this.onlyBad = section.querySelector(".switch input");
    this.moreButton = section.querySelector(".more");
    this.isFolded = true;
    this.items = [...this.table.tBodies[0].rows].map(row => {
      const textOf = selector => [...row.querySelectorAll(selector)].map(cell => cell.textContent).join(" ");
      return searchable(row, textOf(".key"), textOf("td:not(.key, .chart, :has(details)), summary"));
    });

    this.onlyBad?.addEventListener("change", onChange);
    this.moreButton.addEventListener("click", () => {
      this.isFolded = !this.isFolded;
      onChange();
      if (this.isFolded) this.moreButton.scrollIntoView({ block: "center" });
    });
    for (const button of this.table.querySelectorAll("th button")) {
      button.addEventListener("click", () => {
        this.sortBy(button.parentElement);
        onChange();
      });
    }
    const box = this.table.parentElement;
    const observer = new ResizeObserver(() => box.classList.toggle("fits", this.table.offsetWidth <= box.clientWidth));
    observer.observe(box);
    observer.observe(this.table);
  }

  sortBy(heading) {
    const direction = heading.ariaSort === "ascending" ? -1 : 1;
    for (const each of heading.parentElement.cells) each.ariaSort = null;
    heading.ariaSort = direction > 0 ? "ascending" : "descending";
    const values = new Map(this.items.map(item => [item, sortValue(item.element.cells[heading.cellIndex])]));
    this.items.sort((a, b) => compareValues(values.get(a), values.get(b), direction));
    this.table.tBodies[0].append(...this.items.map(item => item.element));
  }

  /** Show the rows that match, and return how many do. */
  update(matches) {
    const wantsBad = this.onlyBad?.checked;
    let count = 0;
    for (const item of this.items) {
      const row = item.element;
      row.hidden = !matches(item) || (wantsBad && !row.querySelector(".bad"));
      if (!row.hidden) count += 1;
      row.classList.toggle("folded", this.isFolded && count > ROWS_WHEN_FOLDED);
    }
    this.table.hidden = count === 0;
    const message = this.section.querySelector(".empty");
    message.hidden = count > 0;
    message.textContent = this.items.some(matches) ? "There are none." : "No row here matches the filter.";
    this.moreButton.hidden = count <= ROWS_WHEN_FOLDED;
    this.moreButton.textContent = this.isFolded ? `Show all ${count.toLocaleString("en")} rows` : "Show fewer rows";
    return count;
  }
}
