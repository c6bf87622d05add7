// A test's figures on each GPU, and what opens under its row.

import { processWithPid, report } from "./data.js";
import { el, joined, table } from "./dom.js";
import { size } from "./format.js";
import { findingList, flameLink, processLink, stretchLink } from "./links.js";

// In the order of a row of `report.figures`.
export const FIGURES = [
  "Allocated by the run",
  "PyTorch allocated",
  "PyTorch reserved",
  "PyTorch's idle cache",
  "GPU used",
  "GPU free",
  "GPU capacity",
];
export const MOMENTS = ["Before", "Highest", "After"];

export function figureOf(test, card, moment, figure) {
  return report.figures[test.devices[card?.index]?.[moment]]?.[figure];
}

export function knownFigures(rows) {
  return [...FIGURES.keys()].filter((figure) => rows.some((row) => row[figure] !== null));
}

/** The test's own peak on that GPU, and what it left there. */
export function shareOf(test, card) {
  const [peak, left] = test.shares[card.index] ?? [test.peak_bytes, test.leaked_bytes];
  return { peak, left };
}

/** Where the test left the most; or else ran out of memory, took the most, or found the most. */
export function mainCard(test) {
  const ranks = test.run.cards.map((card) => ({
    card,
    ...shareOf(test, card),
    hasFailed: test.findings.some((finding) => finding.oom && finding.card === card),
    found: figureOf(test, card, 1, 0),
  }));
  ranks.sort(
    (one, other) =>
      other.left - one.left ||
      other.hasFailed - one.hasFailed ||
      other.peak - one.peak ||
      other.found - one.found,
  );
  return ranks[0]?.card;
}

function figuresTable(test) {
  const known = knownFigures(test.devices.flat().map((row) => report.figures[row]));
  const rows = test.run.cards.flatMap((card) =>
    MOMENTS.map((name, moment) => [
      moment === 0 && el("b", card.label),
      name,
      ...known.map((figure) => size(figureOf(test, card, moment, figure))),
    ]),
  );
  const figures = table(["<GPU", "<Moment", ...known.map((figure) => FIGURES[figure])], rows);
  figures.classList.add("figures");
  return figures;
}

function shareLine(test, card) {
  const { peak, left } = shareOf(test, card);
  const words = `its own peak was ${size(peak)}, and it left ${left ? size(left) : "nothing"}`;
  return peak + left > 0 && el("p", `On ${card.label} ${words} behind.`);
}

/** `card` is the GPU that its link to the timeline opens. */
export function testDetails(test, card) {
  const { run, interval } = test;
  const runner = processWithPid(run, interval.pid);
  const links = [
    card && stretchLink(run, interval, card),
    test.leaked_bytes > 0 && flameLink({ test: test.number }),
    runner && el("span", "Run by ", processLink(runner)),
  ];
  return [
    el("p.links", joined(links, " · ")),
    test.within && el("p", `A span within ${test.within}.`),
    run.cards.length > 1 && run.cards.map((card) => shareLine(test, card)),
    findingList(test.findings),
    test.suffered.length > 0 && [el("h4", "A victim of"), findingList(test.suffered)],
    card && figuresTable(test),
  ];
}
