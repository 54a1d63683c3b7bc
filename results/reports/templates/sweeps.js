// Charts each benchmark along its axes, through the point that the reader has chosen.

// With more benchmarks than this, the section starts as a list of their names.
const MOST_OPEN_AT_FIRST = 3;
// An axis with more values than this gets a menu in place of buttons.
const MOST_BUTTONS = 12;

class Sweep {
  /** `onChoose` is called when the reader has chosen another point. */
  constructor(element, onChoose) {
    const { axes, entrants, first, points, start } = JSON.parse(element.dataset.sweep);
    Object.assign(this, { element, axes, entrants, first, start, onChoose });
    this.points = points.map(([place, results, configuration]) => {
      const name = axes.map((axis, at) => `${axis.name}=${axis.values[place[at]]}`).join(", ");
      return { place, name, configuration, results: results.map((result, at) => result && resultOf(entrants[at], name, result)) };
    });
    this.chosen = this.points[start];
    element.addEventListener("toggle", () => this.draw());
    addEventListener("resize", () => element.querySelectorAll(".area").forEach(thinTicks));
  }

  choose(point) {
    this.chosen = point;
    this.draw();
    this.onChoose();
  }

  /** The points need not fill a grid, so this goes to the one with that value which moves the fewest other axes. */
  chooseValue(axis, value) {
    const moves = point => point.place.filter((each, at) => each !== this.chosen.place[at]).length;
    this.choose(this.points.filter(point => point.place[axis] === value).sort((a, b) => moves(a) - moves(b))[0]);
  }

  draw() {
    if (!this.element.open) return;
    const varying = [...this.axes.keys()].filter(axis => this.axes[axis].values.length > 1);
    if (!this.charts) {
      this.controls = varying.map(axis => this.controlFor(axis));
      this.legend = make("div", { className: "results", role: "status" });
      this.charts = make("div", { className: "charts" });
      this.element.append(...this.controls, this.legend, this.charts);
    }
    varying.forEach((axis, at) => {
      const option = this.controls[at].querySelectorAll("input, option")[this.chosen.place[axis]];
      option[option.matches("input") ? "checked" : "selected"] = true;
    });
    const results = this.entrants.map((name, at) => {
      const result = this.chosen.results[at];
      const figures = make("span", { className: result?.verdict === "failed" ? "bad" : "note" }, result?.text ?? "not run");
      return make("span", {}, markOf(at), make("b", {}, name), " ", figures);
    });
    this.legend.replaceChildren(make("span", {}, this.chosen.name && `At ${this.chosen.name}:`), ...results);
    const numbersFirst = varying.toSorted((a, b) => this.axes[b].isNumeric - this.axes[a].isNumeric);
    this.charts.replaceChildren(...(varying.length ? numbersFirst : [null]).flatMap(axis => this.plotsAlong(axis)));
    this.charts.querySelectorAll(".area").forEach(thinTicks);
  }

  controlFor(axis) {
    const { name, values } = this.axes[axis];
    const radio = value => make("input", { type: "radio", name: `${this.element.id}-${axis}`, value });
    const choices =
      values.length > MOST_BUTTONS
        ? [make("select", { ariaLabel: name }, ...values.map((label, value) => new Option(label, value)))]
        : values.map((label, value) => make("label", {}, radio(value), label));
    const control = make("fieldset", {}, make("legend", {}, name), ...choices);
    control.addEventListener("change", event => this.chooseValue(axis, Number(event.target.value)));
    return control;
  }

  /** Every other axis is held at its chosen value, unless that would leave nothing to draw. Names come before numbers. */
  slice(axis) {
    let points = this.points;
    const held = [];
    const rank = ({ isNumeric, values }) => values.length + isNumeric * this.points.length;
    const others = [...this.axes.keys()].filter(other => other !== axis && this.axes[other].values.length > 1);
    for (const other of others.sort((a, b) => rank(this.axes[a]) - rank(this.axes[b]))) {
      const kept = points.filter(point => point.place[other] === this.chosen.place[other]);
      if (new Set(kept.map(point => point.place[axis])).size < 2) continue;
      points = kept;
      held.push(`${this.axes[other].name}=${this.axes[other].values[this.chosen.place[other]]}`);
    }
    const isWhole = held.length === others.length;
    const where = [held.length ? `at ${held.join(", ")}` : "", isWhole ? "" : "as other axes change too"];
    return { points: points.toSorted((a, b) => a.place[axis] - b.place[axis]), where: where.filter(Boolean), isWhole };
  }

  /** The charts of time and of speed-up. A benchmark of one point has no `axis`. */
  plotsAlong(axis) {
    const { name, values, isNumeric } = this.axes[axis] ?? { name: "", values: [] };
    const { points, where, isWhole } = this.slice(axis);
    const present = [...new Set(points.map(point => point.place[axis]))];
    const labels = present.map(value => values[value] ?? "");
    const lefts = positionsOf(labels, isNumeric);
    const stops = points.map(point => {
      const at = present.indexOf(point.place[axis]);
      const isChosen = point === this.chosen;
      const { results, configuration } = point;
      return { left: lefts[at], label: labels[at], results, configuration, isChosen, choose: () => this.choose(point) };
    });
    const common = { axisName: [name, ...where].join(", "), stops, isNumeric, hasLines: isNumeric && isWhole };
    const along = name && ` along ${name}`;
    const plots = [plot({ ...common, title: `Time in ms${along}`, measure: "time", unit: "" })];
    if (this.entrants.length > 1) {
      plots.push(plot({ ...common, title: `Speed-up over ${this.first}${along}`, measure: "speedUp", unit: "×" }));
    }
    return plots;
  }
}

function resultOf(entrant, pointName, [time, speedUp, verdict]) {
  const ratio = verdict && speedUp && `${Number(speedUp.toPrecision(3))}×`;
  const text = [time && `${time} ms`, ratio, verdict].filter(Boolean).join(", ");
  return { time, speedUp, verdict, text, description: `${entrant}${pointName && ` at ${pointName}`}: ${text}` };
}

class SweepSection {
  constructor(section, onChange) {
    this.section = section;
    this.sweeps = [...section.querySelectorAll(".sweep")].map(element => new Sweep(element, onChange));
    this.items = this.sweeps.map(({ element }) => searchable(element, element.dataset.terms, ""));
    section.addEventListener("toggle", onChange, { capture: true });
  }

  /** The reader's choices, which the browser's history keeps. */
  get state() {
    return this.sweeps.map(sweep => [sweep.element.open, sweep.points.indexOf(sweep.chosen)]);
  }

  set state(saved) {
    this.sweeps.forEach((sweep, at) => {
      const [isOpen, chosen] = saved?.[at] ?? [this.sweeps.length <= MOST_OPEN_AT_FIRST, -1];
      sweep.element.open = isOpen;
      sweep.chosen = sweep.points[chosen] ?? sweep.points[sweep.start];
      sweep.draw();
    });
  }

  /** Show a benchmark that a link leads to, whatever the filter says. */
  open(element) {
    Object.assign(element, { hidden: false, open: true });
    this.sweeps.find(sweep => sweep.element === element).draw();
  }

  /** Show the benchmarks that match, and return how many do. */
  update(matches) {
    for (const item of this.items) item.element.hidden = !matches(item);
    this.section.querySelector(":scope > .empty").hidden = this.items.some(item => !item.element.hidden);
    this.section.querySelectorAll(".area").forEach(thinTicks);
    return this.items.filter(matches).length;
  }
}
