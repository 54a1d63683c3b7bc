// Draws one chart of a benchmark. Positions are percentages, so labels keep their size on any screen.

const MOST_VALUE_TICKS = 8;
const COLOURS = ["#2a7fc1", "#1a9e77", "#e08a00", "#a05fc5", "#8c6d31", "#7b8594", "#d95f9d", "#17a2b8", "#9aa814"];
const SHAPES = 6;

/** An element. Text among the children stays text. */
function make(tag, properties, ...children) {
  const element = Object.assign(document.createElement(tag), properties);
  element.append(...children);
  return element;
}

function placed(element, left, top) {
  Object.assign(element.style, { left: `${left}%`, top: `${top}%` });
  return element;
}

function markOf(entrant) {
  const mark = make("i", { className: `mark m${entrant % SHAPES}` });
  mark.style.setProperty("--colour", COLOURS[entrant % COLOURS.length]);
  return mark;
}

/** Where each of an axis's values lies. Numbers keep their distances, or their ratios if they span a wide range. */
function positionsOf(labels, isNumeric) {
  if (!isNumeric || labels.length === 1) return labels.map((_, at) => (100 * (at + 0.5)) / labels.length);
  const numbers = labels.map(Number);
  const scaled = numbers[0] > 0 && numbers.at(-1) >= 8 * numbers[0] ? numbers.map(Math.log) : numbers;
  return scaled.map(each => 3 + (94 * (each - scaled[0])) / (scaled.at(-1) - scaled[0] || 1));
}

/** A logarithmic scale that holds some values, with round ticks. It is never so fine that noise looks large. */
function valueScale(values) {
  const low = Math.min(...values) / 1.15;
  const high = Math.max(...values) * 1.15;
  const least = Math.floor(Math.log10(low));
  const powers = Array.from({ length: Math.ceil(Math.log10(high)) - least + 1 }, (_, at) => least + at);
  const ladders = [[1, 1.1, 1.2, 1.4, 1.6, 1.8, 2, 2.5, 3, 3.5, 4, 5, 6, 7, 8, 9], [1, 1.5, 2, 3, 5, 7], [1, 2, 5], [1]];
  const choices = ladders.map(ladder =>
    powers.flatMap(power => ladder.map(step => Number(`${step}e${power}`))).filter(tick => tick >= low && tick <= high),
  );
  const ticks = choices.find(each => each.length <= MOST_VALUE_TICKS) ?? choices.at(-1);
  const stride = Math.ceil(ticks.length / MOST_VALUE_TICKS);
  const top = value => (100 * Math.log(high / value)) / Math.log(high / low);
  return { top, ticks: ticks.filter((_, at) => at % stride === 0) };
}

/** A line through some points, with a gap wherever one is missing. */
function lineThrough(points, colour) {
  const path = document.createElementNS("http://www.w3.org/2000/svg", "path");
  path.setAttribute("d", points.map((point, at) => (point ? (points[at - 1] ? "L" : "M") + point : "")).join(""));
  path.style.stroke = colour;
  return path;
}

/**
 * `stops` are the points along the axis, each with a `left`, a `label`, `isChosen`, `choose()` and the entrants'
 * `results`. Those of a span have a `configuration` too. `measure` is "time" or "speedUp".
 */
function plot({ title, axisName, stops, measure, unit, isNumeric, hasLines }) {
  const values = stops.flatMap(stop => stop.results.map(result => result?.[measure])).filter(Boolean);
  const scale = valueScale(values.length ? values : [1]);
  const lines = document.createElementNS("http://www.w3.org/2000/svg", "svg");
  lines.setAttribute("viewBox", "0 0 100 100");
  lines.setAttribute("preserveAspectRatio", "none");
  const area = make("div", { className: "area", role: "img", ariaLabel: title });
  for (const tick of values.length ? scale.ticks : []) {
    area.append(placed(make("div", { className: "level" }, make("span", {}, tick + unit)), 0, scale.top(tick)));
  }
  area.append(lines);

  for (const stop of stops) {
    if (stop.isChosen) area.append(placed(make("div", { className: "cursor" }), stop.left, 0));
    area.append(placed(make("span", { className: "tick" }, stop.label), stop.left, 100));
  }
  stops.forEach((stop, at) => {
    const before = stops[at - 1];
    if (!hasLines || !before || before.configuration === stop.configuration) return;
    const title = `The rule switches between ${before.label} and ${stop.label}`;
    area.append(placed(make("div", { className: "switch", title }), (before.left + stop.left) / 2, 0));
  });
  // Above a name, the entrants stand side by side, so that none hides another.
  const count = stops[0].results.length;
  const gap = isNumeric ? 0 : Math.min(2.5, 50 / count / new Set(stops.map(stop => stop.left)).size);
  stops[0].results.forEach((_, entrant) => {
    const points = stops.map(stop => {
      const result = stop.results[entrant];
      const left = stop.left + (entrant - (count - 1) / 2) * gap;
      const title = result?.description;
      if (result?.verdict === "failed") area.append(placed(make("b", { className: "cross bad", title }, "×"), left, -6));
      if (!result?.[measure]) return null;
      const mark = Object.assign(markOf(entrant), { title });
      mark.classList.toggle("pale", result.verdict === "disturbed");
      area.append(placed(mark, left, scale.top(result[measure])));
      return `${left} ${scale.top(result[measure])}`;
    });
    if (hasLines) lines.append(lineThrough(points, COLOURS[entrant % COLOURS.length]));
  });

  area.addEventListener("click", event => {
    const box = area.getBoundingClientRect();
    const distance = stop => Math.abs(box.left + (box.width * stop.left) / 100 - event.clientX);
    stops.reduce((nearest, stop) => (distance(stop) < distance(nearest) ? stop : nearest)).choose();
  });
  return make("figure", {}, make("h4", {}, title), area, make("figcaption", {}, axisName));
}

/** Hide the labels of an axis that would run into the one before. */
function thinTicks(area) {
  const ticks = [...area.querySelectorAll(".tick")];
  const boxes = ticks.map(tick => tick.getBoundingClientRect());
  let taken = null;
  ticks.forEach((tick, at) => {
    const fits = taken === null || boxes[at].left > taken + 6;
    tick.style.visibility = fits ? "" : "hidden";
    if (fits) taken = boxes[at].right;
  });
}
