// The table of tests, for all GPUs or for one.

import { allTests, isVictim, report } from "./data.js";
import { button, checkbox, choice, el, fill, searchBox, tag } from "./dom.js";
import { duration, intervalName, size } from "./format.js";
import { breakable, kindTags } from "./links.js";
import { Listing } from "./listing.js";
import {
  FIGURES,
  figureOf,
  knownFigures,
  MOMENTS,
  mainCard,
  shareOf,
  testDetails,
} from "./test-details.js";

const ALL_CARDS = "All GPUs";

function testTags(test) {
  const { interval, findings, run } = test;
  const isOwn = ({ oom, is_victim }) => !(oom && is_victim);
  return [
    kindTags(findings.filter(isOwn)),
    isVictim(test) && tag("victim", "warn"),
    interval.failed && tag("failed"),
    interval.to === null && tag("unfinished"),
    report.runs.length > 1 && el("div.dim.under", run.label),
  ];
}

function columnsHelp(hasSeveral, label) {
  const where = hasSeveral ? `, on ${label ?? "all GPUs together"}` : "";
  const which = hasSeveral && !label ? " They are for the GPU where it left or took the most." : "";
  return [
    [el("b", "Own peak"), ` is the most that the test's own allocations held at once${where}. `],
    [el("b", "Left"), " is what it did not free. "],
    el(
      "span.wide",
      el("b", "Before, Highest and After"),
      ` also count what earlier tests and fixtures hold.${which}`,
    ),
  ];
}

/** PyTorch's cache hides what its tensors do, so they are shown where it holds all the memory. */
function firstFigure() {
  const isAllTorch = report.figures.every(([all, , reserved]) => all === (reserved ?? 0));
  return isAllTorch && knownFigures(report.figures).includes(1) ? 1 : 0;
}

export function testsView(section) {
  const state = { column: 4, descending: true, figure: firstFigure(), flagged: false };
  const cardFor = (test) => {
    if (state.label) return test.run.cards.find(({ label }) => label === state.label);
    test.mainCard ??= mainCard(test);
    return test.mainCard;
  };
  const own = (test) => {
    if (!state.label) return { peak: test.peak_bytes, left: test.leaked_bytes };
    return cardFor(test) ? shareOf(test, cardFor(test)) : {};
  };
  const seconds = ({ interval, run }) => (interval.to ?? run.seconds) - interval.from;
  const atMoment = (moment) => (test) => figureOf(test, cardFor(test), moment, state.figure);
  const labels = [...new Set(report.runs.flatMap((run) => run.cards.map((card) => card.label)))];
  const columns = [
    { name: "#", style: "order.wide", key: (test) => test.number, text: String },
    { name: "Test", style: "text", key: (test) => test.interval.name },
    { name: "Time", style: "time.wide", key: seconds, text: duration },
    { name: "Own peak", style: "size", key: (test) => own(test).peak, text: size },
    { name: "Left", style: "size", key: (test) => own(test).left, text: size },
    ...MOMENTS.map((name, at) => ({ name, style: "size.wide", key: atMoment(at), text: size })),
  ];
  if (labels.length === 0) columns.splice(5);
  if (labels.length > 1) {
    const key = (test) => cardFor(test)?.label ?? "";
    columns.splice(5, 0, { name: "GPU", style: "gpu", key, text: String });
  }
  const cells = (test, opener) =>
    columns.map(({ name, style, key, text }) => {
      if (!text) return el("td.text", opener(breakable(test.interval)), testTags(test));
      const leaks = name === "Left" && test.findings.some((finding) => finding.fails);
      return el(`td.${style}.${key(test) ? (leaks ? "bad" : "") : "dim"}`, text(key(test)));
    });
  const headings = columns.map(({ name, style }, column) => {
    const sort = () =>
      set({ column, descending: state.column === column ? !state.descending : column > 1 });
    return el(`th.${style}`, button(name, sort));
  });
  const listing = new Listing("test", headings, cells, (test) => testDetails(test, cardFor(test)));
  const help = el("p.dim.help");

  function set(change) {
    const { column, descending, matches, flagged, label } = Object.assign(state, change);
    const isWanted = (test) =>
      (!matches || matches(intervalName(test.interval))) &&
      (!flagged || isVictim(test) || test.findings.some((finding) => finding.tone));
    const keyed = allTests.filter(isWanted).map((test) => [columns[column].key(test) ?? -1, test]);
    keyed.sort(([one], [other]) => ((one > other) - (one < other)) * (descending ? -1 : 1));
    listing.show(keyed.map(([, test]) => test));
    for (const heading of headings) heading.ariaSort = null;
    headings[column].ariaSort = descending ? "descending" : "ascending";
    fill(help, labels.length > 0 && columnsHelp(labels.length > 1, label));
  }

  const known = knownFigures(report.figures);
  const search = searchBox("Search tests", (matches) => set({ matches }));
  const flaggedBox = checkbox("With findings", false, (flagged) => set({ flagged }));
  const cardPicker = choice("GPU", [ALL_CARDS, ...labels], (at) => set({ label: labels[at - 1] }));
  const figurePicker = choice(
    "Before, highest, after",
    known.map((figure) => FIGURES[figure]),
    (index) => set({ figure: known[index] }),
  );
  figurePicker.control.selectedIndex = known.indexOf(state.figure);
  const controls = [
    [search, flaggedBox],
    labels.length > 1 && cardPicker,
    known.length > 1 && el("span.wide", figurePicker),
  ];
  fill(section, el("div.controls", controls), help, listing.element);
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
