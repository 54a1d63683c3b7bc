// Joins the filter box to the sections, and keeps the reader's choices in the browser's history.

const bar = document.querySelector("nav");
const filterBox = document.getElementById("filter");
const switches = [...document.querySelectorAll(".switch input")];
const tables = [...document.querySelectorAll(".tabular")].map(section => new TableSection(section, onTableChange));
const studiesElement = document.getElementById("studies");
const studies = studiesElement && new StudySection(studiesElement, remember);
const sweepsElement = document.getElementById("benchmark-charts");
const sweeps = sweepsElement && new SweepSection(sweepsElement, remember);
const sections = [...tables, studies, sweeps].filter(Boolean);
const withChoices = [...tables, sweeps].filter(Boolean);
const everything = sections.flatMap(section => section.items);

function studyWithId(id) {
  return studies?.items.find(item => item.element.id === id)?.element;
}

/** Apply the filter everywhere. `wantedStudy` is shown whether or not it matches. */
function refresh(wantedStudy) {
  const { matches, isLoose } = matcherFor(filterBox.value, everything);
  let total = 0;
  for (const each of sections) {
    const count = each.update(matches, wantedStudy);
    document.querySelector(`nav a[href="#${each.section.id}"] .count`).textContent = count.toLocaleString("en");
    total += count;
  }
  // Measuring lays the page out, so it waits until every table is folded.
  for (const each of tables) each.fit();
  const found = `${total.toLocaleString("en")} found${isLoose ? " by parts of names" : ""}`;
  const outcome = total === 0 ? "Nothing matches" : found;
  document.getElementById("matches").textContent = filterBox.value.trim() ? outcome : "";
}

function onTableChange(event) {
  // The switches are one choice, offered beside each table that it applies to.
  if (event) switches.forEach(each => (each.checked = event.target.checked));
  refresh(studies?.shown?.matches(".shown") ? studies.shown : undefined);
  remember();
}

/** Replacing the history's entry, unlike setting the address, moves neither the focus nor the page. */
function remember() {
  const study = studies?.shown?.id;
  const choices = Object.fromEntries(withChoices.map(each => [each.section.id, each.state]));
  const state = { filter: filterBox.value, study, onlyBad: switches[0]?.checked, choices, place: scrollY };
  history.replaceState(state, "", studyWithId(location.hash.slice(1)) && study ? `#${study}` : undefined);
}

/** Make the page as the reader left it. */
function restore(state) {
  filterBox.value = state?.filter ?? "";
  switches.forEach(each => (each.checked = Boolean(state?.onlyBad)));
  for (const each of withChoices) each.state = state?.choices?.[each.section.id];
  refresh(studyWithId(location.hash.slice(1)) ?? studyWithId(state?.study));
  if (state?.place !== undefined) scrollTo(0, state.place);
}

function followLink() {
  const study = studyWithId(location.hash.slice(1));
  if (study) refresh(study);
  const target = document.getElementById(location.hash.slice(1));
  if (target?.matches(".sweep")) sweeps.open(target);
  target?.scrollIntoView();
  remember();
}

function measureBar() {
  document.documentElement.style.setProperty("--nav-height", `${bar.offsetHeight}px`);
}

document.documentElement.classList.add("scripted");
// A browser would go back to the address's study, and not to where the reader was.
history.scrollRestoration = "manual";
restore(history.state);
measureBar();
new ResizeObserver(measureBar).observe(bar);
// On a first visit, the link's target has just moved, since the tables above it were folded.
if (!history.state) followLink();

filterBox.addEventListener("input", () => {
  // The sections above the one in view change their height, which would carry it away.
  const top = bar.getBoundingClientRect().bottom;
  const inView = [...document.querySelectorAll("section")].find(each => each.getBoundingClientRect().bottom > top + 40);
  const isScrolled = inView !== undefined && document.querySelector("header").getBoundingClientRect().bottom < 0;
  refresh();
  if (isScrolled) inView.scrollIntoView();
  remember();
});
for (const name of ["click", "scrollend", "beforeunload"]) addEventListener(name, remember);
// Back and Forward come with a state, and a link that was just followed has none.
addEventListener("popstate", event => (event.state ? restore(event.state) : followLink()));
