// Shows one study at a time, and keeps the picker in step with it.

const HEAT_CELL = ".heat td[title]";
const STEPS = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] };

class StudySection {
  /** `onPick` is called when the reader has chosen a study in the picker. */
  constructor(section, onPick) {
    this.section = section;
    this.picker = section.querySelector("#picker");
    this.shown = null;
    this.items = [...section.querySelectorAll("article")].map(article => {
      const texts = [...article.querySelectorAll(".alert, .winner, .failed-trials :is(summary, .note)")];
      const item = searchable(article, article.dataset.terms, texts.map(each => each.textContent).join("; "));
      return { ...item, option: new Option(article.querySelector("h3").textContent, article.id) };
    });

    this.picker.addEventListener("change", () => {
      this.show(document.getElementById(this.picker.value));
      onPick();
    });
    // A touch screen has no hover, so a cell's details go below the heat map. A click or a tap gives it the focus.
    section.addEventListener("focusin", event => event.target.matches(HEAT_CELL) && choose(event.target));
    section.addEventListener("keydown", event => {
      if (!event.target.matches(HEAT_CELL) || !(event.key in STEPS) || event.altKey || event.metaKey) return;
      event.preventDefault();
      neighbour(event.target, STEPS[event.key])?.focus();
    });
  }

  /** Narrow the picker to the studies that match, and return how many do. `wanted` is shown even if it does not. */
  update(matches, wanted) {
    const listed = this.items.filter(item => matches(item) || item.element === wanted);
    const articles = listed.map(item => item.element);
    this.picker.replaceChildren(...listed.map(item => item.option));
    this.picker.hidden = listed.length === 0;
    const message = this.section.querySelector(".empty");
    message.hidden = listed.length > 0;
    message.textContent = "No study matches the filter.";
    // A filter that matches nothing is often only half typed, so the study is remembered until it matches again.
    if (listed.length === 0) this.shown?.classList.remove("shown");
    else this.show(wanted ?? (articles.includes(this.shown) ? this.shown : articles[0]));
    return this.items.filter(matches).length;
  }

  show(article) {
    this.shown?.classList.remove("shown");
    this.shown = article;
    article.classList.add("shown");
    this.picker.value = article.id;
    for (const slot of article.querySelectorAll("[data-copy]")) {
      slot.replaceWith(...document.getElementById(slot.dataset.copy).cloneNode(true).children);
    }
    const cells = [...article.querySelectorAll(HEAT_CELL)];
    const start = article.querySelector("td.chosen") ?? article.querySelector("td.won") ?? cells[0];
    if (!start) return;
    for (const cell of cells) cell.tabIndex = cell === start ? 0 : -1;
    // A heat map may be wider than the screen.
    const box = start.closest(".scroll");
    box.scrollLeft = start.offsetLeft - box.clientWidth / 2;
  }
}

/** Describe a cell, and make it the one stop that the Tab key has in its heat map. */
function choose(cell) {
  const figure = cell.closest("figure");
  for (const each of figure.querySelectorAll(HEAT_CELL)) {
    each.classList.toggle("chosen", each === cell);
    each.tabIndex = each === cell ? 0 : -1;
  }
  const threads = cell.parentElement.cells[0].textContent;
  const items = cell.closest("table").rows[0].cells[cell.cellIndex].textContent;
  figure.querySelector(".readout").textContent = `${threads} × ${items}: ${cell.title}`;
}

/** Left and right go through all the cells in reading order. Up and down go to the nearest one of the next row. */
function neighbour(cell, [down, right]) {
  const cells = [...cell.closest("table").querySelectorAll(HEAT_CELL)];
  if (right) return cells[cells.indexOf(cell) + right];
  const row = cell.closest("table").rows[cell.parentElement.rowIndex + down];
  const distance = other => Math.abs(other.cellIndex - cell.cellIndex);
  return cells.filter(other => other.parentElement === row).sort((a, b) => distance(a) - distance(b))[0];
}
