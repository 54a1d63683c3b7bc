// Sorts, filters and folds the tables.

const ROWS_WHEN_FOLDED = 15;
const collator = new Intl.Collator("en", { numeric: true });

/** A cell's number, or else its text. Only in a column of numbers may words come first. A date is text. */
function sortValue(cell) {
  const text = cell.textContent.trim();
  const number = /(?<![\w.])[-+]?\d[\d,.]*(e[-+]\d+)?(?![-\w,.])/.exec(text);
  const counts = number && (number.index === 0 || cell.matches(".number"));
  return { text, value: counts ? Number(number[0].replaceAll(",", "")) : text };
}

/** Numbers come before text, and blanks last, in either direction. */
function compareValues(a, b, direction) {
  const rank = ({ value }) => (typeof value === "number" ? 0 : value === "" || value === "-" ? 2 : 1);
  if (rank(a) !== rank(b)) return rank(a) - rank(b);
  return direction * ((rank(a) === 0 && a.value - b.value) || collator.compare(a.text, b.text));
}

class TableSection {
  /** `onChange` is called when the reader has changed what the table should show. */
  constructor(section, onChange) {
    this.section = section;
    this.table = section.querySelector("table");
    this.headings = [...this.table.tHead.rows[0].cells];
    this.onlyBad = section.querySelector(".switch input");
    this.moreButton = section.querySelector(".more");
    this.isFolded = true;
    /** Each column that was sorted by, with its direction, from the first click to the last. */
    this.sorts = [];
    const labels = this.headings.map(heading => heading.querySelector("button")?.textContent ?? "");
    this.unsorted = [...this.table.tBodies[0].rows].map(row => {
      // Each cell gets its column's label and classes here. In the file, they would be a fifth of its size.
      [...row.cells].forEach((cell, column) => {
        cell.dataset.label = labels[column];
        cell.classList.add(...this.headings[column].classList);
      });
      const texts = selector => [...row.querySelectorAll(selector)].map(each => each.dataset.terms ?? each.textContent);
      return searchable(row, texts(".key").join("; "), texts("td:not(.key, .chart, :has(details)), summary").join("; "));
    });
    this.items = this.unsorted;

    this.onlyBad?.addEventListener("change", onChange);
    this.moreButton.addEventListener("click", () => {
      this.isFolded = !this.isFolded;
      onChange();
      if (this.isFolded) this.moreButton.scrollIntoView({ block: "center" });
    });
    this.headings.forEach((heading, column) => {
      heading.querySelector("button")?.addEventListener("click", () => {
        const earlier = this.sorts.filter(([other]) => other !== column);
        this.sort([...earlier, [column, heading.ariaSort === "ascending" ? -1 : 1]]);
        onChange();
      });
    });
    addEventListener("resize", () => this.fit());
  }

  /** The reader's choices, which the browser's history keeps. */
  get state() {
    return { sorts: this.sorts, isFolded: this.isFolded };
  }

  set state({ sorts = [], isFolded = true } = {}) {
    this.isFolded = isFolded;
    // The file may have been written again since, with other columns.
    if (String(sorts) !== String(this.sorts)) this.sort(sorts.filter(([column]) => column < this.headings.length));
  }

  sort(sorts) {
    this.sorts = sorts;
    this.items = [...this.unsorted];
    for (const heading of this.headings) heading.ariaSort = null;
    for (const [column, direction] of sorts) {
      const values = new Map(this.items.map(item => [item, sortValue(item.element.cells[column])]));
      this.items.sort((a, b) => compareValues(values.get(a), values.get(b), direction));
    }
    const [column, direction] = sorts.at(-1) ?? [];
    if (direction) this.headings[column].ariaSort = direction > 0 ? "ascending" : "descending";
    this.table.tBodies[0].append(...this.items.map(item => item.element));
  }

  /** Show the rows as cards if the table would be cut off. */
  fit() {
    const box = this.table.parentElement;
    box.classList.remove("too-wide");
    box.classList.toggle("too-wide", this.table.offsetWidth > box.clientWidth);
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
