// Joins the filter box to the sections, and keeps the reader's choices in the browser's history.

const bar = document.querySelector("nav");
const filterBox = document.getElementById("filter");
const switches = [...document.querySelectorAll(".switch input")];
const tables = [...document.querySelectorAll(".tabular")].map(section => new TableSection(section, onTableChange));
const studiesElement = document.getElementById("studies");
const studies = studiesElement && new StudySection(studiesElement, remember);
const sections = studies ? [...tables, studies] : tables;
const everything = sections.flatMap(section => section.items);

function studyWithId(id) {
  return studies?.items.find(item => item.element.id === id)?.element;
}

/** Apply the filter everywhere. `wantedStudy` is shown whether or not it matches. */
function refresh(wantedStudy) {
  const matches = matcherFor(filterBox.value, everything);
  let total = 0;
  for (const each of sections) {
    const count = each.update(matches, wantedStudy);
    document.querySelector(`nav a[href="#${each.section.id}"] .count`).textContent = count.toLocaleString("en");
    total += count;
  }
  const outcome = total === 0 ? "Nothing matches" : `${total.toLocaleString("en")} found`;
  document.getElementById("matches").textContent = filterBox.value.trim() ? outcome : "";
  remember();
}

function onTableChange(event) {
  // The switches are one choice, offered beside each table that it applies to.
  if (event) switches.forEach(each => (each.checked = event.target.checked));
  refresh(studies?.shown?.matches(".shown") ? studies.shown : undefined);
}

/** Replacing the history's entry, unlike setting the address, moves neither the focus nor the page. */
function remember() {
  const study = studies?.shown?.id;
  const state = { filter: filterBox.value, study, onlyBad: switches[0]?.checked };
  history.replaceState(state, "", studyWithId(location.hash.slice(1)) && study ? `#${study}` : undefined);
}

function followAddress() {
  const study = studyWithId(location.hash.slice(1));
  if (!study) return remember();
  refresh(study);
  study.scrollIntoView();
}

function measureBar() {
  document.documentElement.style.setProperty("--nav-height", `${bar.offsetHeight}px`);
}

document.documentElement.classList.add("scripted");
const saved = history.state;
filterBox.value = saved?.filter ?? "";
switches.forEach(each => (each.checked = Boolean(saved?.onlyBad)));
refresh(studyWithId(location.hash.slice(1)) ?? studyWithId(saved?.study));
measureBar();
new ResizeObserver(measureBar).observe(bar);
// On a first visit, the link's target has just moved, since the tables above it were folded.
if (!saved) document.getElementById(location.hash.slice(1))?.scrollIntoView();

filterBox.addEventListener("input", () => {
  // The sections above the one in view change their height, which would carry it away.
  const top = bar.getBoundingClientRect().bottom;
  const inView = [...document.querySelectorAll("section")].find(each => each.getBoundingClientRect().bottom > top + 40);
  const isScrolled = inView !== undefined && document.querySelector("header").getBoundingClientRect().bottom < 0;
  refresh();
  if (isScrolled) inView.scrollIntoView();
});
addEventListener("hashchange", followAddress);
