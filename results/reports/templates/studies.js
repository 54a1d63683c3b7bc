// Shows one study at a time, and keeps the picker in step with it.

class StudySection {
  /** `onPick` is called when the reader has chosen a study in the picker. */
  constructor(section, onPick) {
    this.section = section;
    this.picker = section.querySelector("#picker");
    this.shown = null;
    this.items = [...section.querySelectorAll("article")].map(article => {
      const texts = [...article.querySelectorAll(".alert, .winner, .failed-trials :is(summary, .note)")];
      const item = searchable(article, article.dataset.terms, texts.map(each => each.textContent).join(" "));
      return { ...item, option: new Option(article.querySelector("h3").textContent, article.id) };
    });

    this.picker.addEventListener("change", () => {
      this.show(document.getElementById(this.picker.value));
      onPick();
    });
    section.addEventListener("click", event => {
      const cell = event.target.closest(".heat td[title]");
      if (cell) this.describe(cell);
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
    // A heat map may be wider than the screen.
    const winner = article.querySelector(".heat td.won");
    const box = winner?.closest(".scroll");
    if (box) box.scrollLeft = winner.offsetLeft - box.clientWidth / 2;
  }

  /** A touch screen has no hover, so a cell's details also go below the heat map. */
  describe(cell) {
    const figure = cell.closest("figure");
    figure.querySelector(".chosen")?.classList.remove("chosen");
    cell.classList.add("chosen");
    figure.querySelector(".readout").textContent = cell.title;
  }
}
