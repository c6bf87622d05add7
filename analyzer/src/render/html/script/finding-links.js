// Where a finding leads: to the instant that shows it, and to its rows in the other views.

import { report } from "./data.js";
import { el, joined } from "./dom.js";
import { engineLink } from "./engines.js";
import { flameLink, intervalLink, processLink, stretchLink, timelineLink } from "./links.js";
import { siteOf } from "./stack.js";

// These are about memory that was still allocated when its test, fixture or process was done.
const LEFT_BEHIND = ["leak", "orphan", "late", "cycle", "cached", "one-time"];
const NANOSECOND = 1e-9;

/** The last instant of the stretch, unless the gate had freed the finding's memory by then. */
function lastHeld({ run, card, process, stack }, { from, to }) {
  const end = to ?? run.seconds;
  const own = card.holdings.filter(
    (holding) =>
      holding.process === process &&
      from <= holding.from &&
      holding.from <= end &&
      siteOf(run.origins[holding.origin]) === siteOf(stack),
  );
  const freed = own.reduce((latest, holding) => Math.max(latest, holding.to ?? end), from);
  return Math.min(end, own.length > 0 ? freed : (process?.to ?? end)) - NANOSECOND;
}

function stretchOf({ run, test, fixture, process }) {
  const isFixture = (interval) => interval.kind === "fixture" && interval.name === fixture;
  return test?.interval ?? run.intervals.findLast(isFixture) ?? process;
}

/** Shows all the findings on the first one's GPU, at an instant after the last has left its part. */
function momentLink(findings) {
  const { run, card, oom, growth, kind } = findings[0];
  if (oom) return timelineLink(run, { card, at: oom.seconds });
  const isLeft = LEFT_BEHIND.includes(kind);
  const shown = findings
    .slice(0, isLeft ? Infinity : 1)
    .filter((finding) => finding.card === card)
    .map((finding) => ({ finding, stretch: stretchOf(finding) }))
    .filter(({ stretch }) => stretch);
  if (shown.length === 0) return undefined;
  const latest = (time) => shown.reduce((last, item) => Math.max(last, time(item)), 0);
  const from = shown.reduce((first, { stretch }) => Math.min(first, stretch.from), Infinity);
  const to = latest(({ finding, stretch }) =>
    Math.max(stretch.to ?? run.seconds, finding.victims.at(-1)?.seconds ?? 0),
  );
  const at = isLeft
    ? latest(({ finding, stretch }) => lastHeld(finding, stretch))
    : growth?.curve.at(-1).seconds;
  return stretchLink(run, { from, to, at }, card);
}

/** For one finding, or for those of a place. A test or a run is named only if they all share it. */
export function findingLinks(findings) {
  const { card, process, kind, bytes } = findings[0];
  const shared = (field) =>
    findings.every((it) => it[field] === findings[0][field]) && findings[0][field];
  const [test, run] = [shared("test"), shared("run")];
  const isLeak = (kind === "leak" || kind === "orphan") && bytes > 0;
  const graph = process && { of: process.has_lasted ? "held" : "peak", process: process.number };
  const links = [
    card && momentLink(findings),
    isLeak && flameLink(test ? { test: test.number } : {}),
    kind === "growth" && card && graph && flameLink(graph),
    test && intervalLink(test.interval),
    process && processLink(process),
    process && engineLink(process),
    report.runs.length > 1 && run?.label,
  ];
  return el("p.links", joined(links, " · "));
}
