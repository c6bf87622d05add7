// Adds tables, curves, stacks and links to the places that the page opens with.

import { report } from "./data.js";
import { disclosure, el, table } from "./dom.js";
import { evidenceView, stackFold, victimsFold } from "./evidence.js";
import { findingLinks } from "./finding-links.js";
import { count, size, sumOf } from "./format.js";
import { intervalLink } from "./links.js";

const LISTED_TESTS = 200;

/** What each test added to the place. Requests and peaks do not add up, so the largest counts. */
function shareTable(byTest, kind) {
  const heading = { oom: "Wanted", peak: "Peak" }[kind];
  const amount = (findings) => (heading ? findings[0].bytes : sumOf(findings));
  const tests = [...byTest].sort(([one], [other]) => one.number - other.number);
  const rows = tests
    .slice(0, LISTED_TESTS)
    .map(([test, findings]) => [
      [intervalLink(test.interval), report.runs.length > 1 && el("div.dim", test.run.label)],
      size(amount(findings)),
    ]);
  const more = tests.length - rows.length;
  return el(
    "div.pair",
    el(
      "div",
      table(["<Test", heading ?? "Left"], rows),
      more > 0 && el("p.dim", `and ${more} more`),
    ),
  );
}

function placeExtras(place) {
  const [first] = place.findings;
  const byTest = Map.groupBy(
    place.findings.filter(({ test }) => test),
    ({ test }) => test,
  );
  return [
    evidenceView(first, place.findings.length > 1),
    byTest.size > 1 && disclosure(count(byTest.size, "test"), () => shareTable(byTest, first.kind)),
    victimsFold(first, place.victims),
    stackFold(first),
    findingLinks(place.findings),
  ];
}

export function placesView() {
  const articleOf = (number) => document.getElementById(`place-${number}`);
  for (const element of document.querySelectorAll(".unscripted")) element.remove();
  for (const place of report.places) {
    const article = articleOf(place.number);
    const complete = () => article.append(el("div", placeExtras(place)));
    // The browser has already opened the one that the address names.
    const fold = article.closest("details:not([open])");
    if (fold) fold.addEventListener("toggle", complete, { once: true });
    else complete();
  }
  return articleOf;
}
