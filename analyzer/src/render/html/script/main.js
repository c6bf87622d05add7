// Builds each view that the page has a section for, and follows the fragments that name their parts.

import { enginesView } from "./engines.js";
import { findingsView } from "./findings.js";
import { flameView } from "./flame.js";
import { placesView } from "./places.js";
import { processesView } from "./processes.js";
import { scheduleView } from "./schedule.js";
import { testsView } from "./tests.js";
import { themeSwitch } from "./theme.js";
import { timelineView } from "./timeline/view.js";

// Each fills its element, and gives a function that finds one of its parts and brings it to light.
const VIEWS = {
  place: placesView,
  finding: findingsView,
  timeline: timelineView,
  test: testsView,
  schedule: scheduleView,
  flame: flameView,
  process: processesView,
  engine: enginesView,
};
const finders = new Map();

/** `#tests` names a section, `#test-3` a row, and `#timeline?at=2` a state of a view. */
function follow() {
  // The browser looked for the section before the script had shown it, or filled those above it.
  const section = document.getElementById(location.hash.slice(1));
  if (section?.matches("section")) return section.scrollIntoView();
  const [, name, number, query] = location.hash.match(/^#([a-z]+)(?:-(\d+)|\?(.*))$/) ?? [];
  const isState = name === "timeline" || name === "flame";
  if (isState === (query === undefined)) return;
  const target = finders.get(name)?.(isState ? new URLSearchParams(query) : Number(number));
  if (!target) return;
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    fold.open = true;
  }
  if (isState) document.getElementById(name).scrollIntoView();
  target.scrollIntoView({ block: isState ? "nearest" : "start" });
  target.focus({ preventScroll: true });
}

document.documentElement.classList.add("scripted");
themeSwitch(document.getElementById("theme"));
for (const element of document.querySelectorAll("[data-view]")) {
  finders.set(element.dataset.view, VIEWS[element.dataset.view](element));
}
addEventListener("hashchange", follow);
// A link to where the address already points changes nothing, so no event tells of it.
addEventListener("click", (event) => {
  if (event.target.closest("a")?.hash === location.hash) setTimeout(follow);
});
addEventListener("keydown", (event) => {
  const search = document.querySelector("#tests [type=search]");
  if (event.key !== "/" || event.target.matches("input, select") || !search) return;
  event.preventDefault();
  search.focus();
});
follow();
document.documentElement.classList.add("ready");
