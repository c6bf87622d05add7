// The tests, with each one's figures on each card.

import { allTests, processWithPid, report } from "./data.js";
import { button, checkbox, choice, el, fill, joined, searchBox, table, tag } from "./dom.js";
import { duration, intervalName, size } from "./format.js";
import { breakable, findingLine, flameLink, kindTags, processLink, stretchLink } from "./links.js";
import { Listing } from "./listing.js";

// In the order of a row of `report.figures`.
const FIGURES = [
  "Traced",
  "PyTorch allocated",
  "PyTorch reserved",
  "Free in its cache",
  "Card used",
  "Card free",
  "Card total",
];
const MOMENTS = ["Before", "Peak", "After"];

function figureOf(test, card, moment, figure) {
  return report.figures[test.devices[card]?.[moment]]?.[figure];
}

/** The card on which the test left the most; or else rose the most; or else was the fullest. */
function busiestCard(test) {
  const ranks = test.devices.map((_, card) => {
    const [before, peak, after] = MOMENTS.map((_, moment) => figureOf(test, card, moment, 0));
    return { card, left: Math.max(0, after - before), rise: peak - before, peak };
  });
  ranks.sort(
    (one, other) => other.left - one.left || other.rise - one.rise || other.peak - one.peak,
  );
  return ranks[0]?.card;
}

function knownFigures(rows) {
  return [...FIGURES.keys()].filter((figure) => rows.some((row) => row[figure] !== null));
}

function testTags({ interval, findings, suffered }) {
  return [
    kindTags(findings.filter(({ oom }) => !oom?.is_under_cause)),
    suffered.length > 0 && tag("victim", "warn"),
    interval.failed && tag("failed"),
    interval.to === null && tag("unfinished"),
  ];
}

function figuresTable(test) {
  const known = knownFigures(test.devices.flat().map((row) => report.figures[row]));
  const rows = test.run.cards.flatMap((card) =>
    MOMENTS.map((name, moment) => [
      moment === 0 && el("b", card.label),
      name,
      ...known.map((figure) => size(figureOf(test, card.place, moment, figure))),
    ]),
  );
  const figures = table(["<Card", "<Moment", ...known.map((figure) => FIGURES[figure])], rows);
  figures.classList.add("figures");
  return figures;
}

function testDetails(test) {
  const { run, interval } = test;
  const runner = processWithPid(run, interval.pid);
  const links = [
    run.cards.length > 0 && stretchLink(run, interval, run.cards[busiestCard(test)]),
    test.leaked_bytes > 0 && flameLink({ test: test.number }),
    runner && el("span", "Run by ", processLink(runner)),
  ];
  return [
    el("p.links", joined(links, " · ")),
    test.within && el("p", `A span within ${test.within}.`),
    test.findings.length > 0 && el("ul.findings", test.findings.map(findingLine)),
    test.suffered.length > 0 && [
      el("h4", "A victim of"),
      el("ul.findings", test.suffered.map(findingLine)),
    ],
    run.cards.length > 0 && figuresTable(test),
  ];
}

export function testsView(section) {
  const state = { column: 4, descending: true, figure: 0, card: undefined, flagged: false };
  const cardFor = (test) => {
    if (state.card) return test.run.cards.findIndex((card) => card.label === state.card);
    test.busiest ??= busiestCard(test);
    return test.busiest;
  };
  const seconds = ({ interval, run }) => (interval.to ?? run.seconds) - interval.from;
  const atMoment = (moment) => (test) => figureOf(test, cardFor(test), moment, state.figure);
  const labels = [...new Set(report.runs.flatMap((run) => run.cards.map((card) => card.label)))];
  const columns = [
    { name: "#", style: "order.wide", key: (test) => test.number, text: String },
    { name: "Test", style: "text", key: (test) => test.interval.name },
    { name: "Time", style: "time.wide", key: seconds, text: duration },
    { name: "Own peak", style: "size", key: (test) => test.peak_bytes, text: size },
    { name: "Left", style: "size", key: (test) => test.leaked_bytes, text: size },
    ...MOMENTS.map((name, at) => ({ name, style: "size.wide", key: atMoment(at), text: size })),
  ];
  if (labels.length === 0) columns.splice(5);
  if (labels.length > 1) {
    const key = (test) => test.run.cards[cardFor(test)]?.label ?? "";
    columns.splice(5, 0, { name: "Card", style: "time.wide", key, text: String });
  }
  const cells = (test, opener) =>
    columns.map(({ name, style, key, text }) => {
      if (!text) return el("td.text", opener(breakable(test.interval)), testTags(test));
      const leaks = name === "Left" && test.findings.some((finding) => finding.fails);
      return el(`td.${style}.${key(test) ? "" : "dim"}.${leaks ? "bad" : ""}`, text(key(test)));
    });
  const headings = columns.map(({ name, style }, column) => {
    const sort = () =>
      set({ column, descending: state.column === column ? !state.descending : column > 1 });
    return el(`th.${style}`, button(name, sort));
  });
  const listing = new Listing("test", headings, cells, testDetails);

  function set(change) {
    const { column, descending, matches, flagged } = Object.assign(state, change);
    const isWanted = (test) =>
      (!matches || matches(intervalName(test.interval))) &&
      (!flagged ||
        test.suffered.length > 0 ||
        test.findings.some((found) => found.kind !== "one-time"));
    const keyed = allTests.filter(isWanted).map((test) => [columns[column].key(test) ?? -1, test]);
    keyed.sort(([one], [other]) => ((one > other) - (one < other)) * (descending ? -1 : 1));
    listing.show(keyed.map(([, test]) => test));
    for (const heading of headings) heading.ariaSort = null;
    headings[column].ariaSort = descending ? "descending" : "ascending";
  }

  const known = knownFigures(report.figures);
  const search = searchBox("Search tests", (matches) => set({ matches }));
  const flaggedBox = checkbox("With findings", false, (flagged) => set({ flagged }));
  const pickers = [
    known.length > 1 &&
      choice(
        "Before, peak, after",
        known.map((figure) => FIGURES[figure]),
        (index) => set({ figure: known[index] }),
      ),
    labels.length > 1 &&
      choice("Card", ["Each test's busiest", ...labels], (index) =>
        set({ card: labels[index - 1] }),
      ),
  ];
  fill(
    section,
    el("div.controls", search, flaggedBox, el("span.wide.pickers", pickers)),
    listing.element,
  );
  set({});

  return (number) => {
    const test = allTests[number - 1];
    if (test && !listing.has(test)) {
      search.value = "";
      flaggedBox.control.checked = false;
      set({ matches: undefined, flagged: false });
    }
    return test && listing.reveal(test);
  };
}
