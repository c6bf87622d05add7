// Who held what on a card at the chosen instant.

import { el, joined } from "../dom.js";
import { clock, count, size } from "../format.js";
import { findingLine, intervalLink, processLink } from "../links.js";
import { siteView } from "../stack.js";
import { layersOf, TICK } from "./layer.js";
import { swatch } from "./paint.js";

const NAMED_PROCESSES = 12;
const NAMED_SITES = 4;
const NAMED_TESTS = 4;

export function during(items, time) {
  return items.filter(({ from, to }) => from <= time + TICK && (to === null || time + TICK < to));
}

function row(what, figure, style = "") {
  return el(`div.row.${style}`, el("div", what), el("span", figure));
}

/** The large blocks by site and owner, and the rest of `total` as one row. */
function blocks(run, holdings, total, restName) {
  const groups = new Map();
  for (const holding of holdings) {
    const key = `${holding.origin} ${holding.interval?.from}`;
    groups.set(key, { ...holding, bytes: holding.bytes + (groups.get(key)?.bytes ?? 0) });
  }
  const named = [...groups.values()]
    .sort((one, other) => other.bytes - one.bytes)
    .slice(0, NAMED_SITES);
  const rest = named.reduce((left, { bytes }) => left - bytes, total);
  const rows = named.map(({ origin, interval, bytes }) => {
    const owner = interval && el("div.dim", "by ", intervalLink(interval));
    return row([siteView(run.origins[origin]), owner], size(bytes), "part");
  });
  return [rows, named.length > 0 && rest > 0 && row(restName, size(rest), "part.dim")];
}

function holders(card, time) {
  const { allocated, tensors } = layersOf(card);
  const held = [...allocated.heldAt(time)].sort(([, one], [, other]) => other - one);
  const [inTensors, live] = [tensors.heldAt(time), during(card.holdings, time)];
  const rows = held.slice(0, NAMED_PROCESSES).map(([series, bytes]) => {
    const { process, tensors: steps } = card.series[series];
    // Which line made PyTorch's cache grow says little, where its tensors can be seen.
    const hasTensors = steps.length > 0;
    const own = live.filter(
      (block) => block.process === process && !(hasTensors && block.is_segment),
    );
    const rest = `${hasTensors ? "PyTorch's idle cache, and " : ""}smaller or briefer blocks`;
    return [
      row([swatch(process.hue), processLink(process)], size(bytes), "holder"),
      blocks(card.run, own, bytes, rest),
      // The briefest tensors may have been only counted.
      inTensors.has(series) &&
        row("of all that, in tensors", `about ${size(inTensors.get(series))}`, "part.dim"),
    ];
  });
  const others = held.slice(NAMED_PROCESSES);
  const rest = others.reduce((sum, [, bytes]) => sum + bytes, 0);
  return [rows, rest > 0 && row(count(others.length, "other process"), size(rest), "holder")];
}

function failureNote({ bytes, process, finding, isRefusal }) {
  const what = isRefusal ? " refused to start" : ` was refused ${size(bytes)}`;
  return el(
    "div.failure",
    "✕ ",
    processLink(process),
    what,
    finding && el("ul.findings", findingLine(finding)),
  );
}

export function instantView(card, time, step) {
  const { allocated, cached, used } = layersOf(card);
  const running = during(card.run.intervals, time).filter(({ kind }) => kind !== "fixture");
  const more = running.length > NAMED_TESTS && ` and ${running.length - NAMED_TESTS} more`;
  const failures = card.failures.filter(({ at }) => Math.abs(at - time) <= TICK);
  return [
    el("h3", `${card.label} at ${clock(time, step)}`),
    running.length > 0 &&
      el("p", "during ", joined(running.slice(0, NAMED_TESTS).map(intervalLink)), more),
    failures.slice(0, 1).map(failureNote),
    holders(card, time),
    row("Allocated", size(allocated.totalAt(time)), "total"),
    cached.totalAt(time) > 0 &&
      row([swatch("idle"), "Idle in the driver's pools"], size(cached.totalAt(time))),
    used.instantAt(time) > 0 && row("Used, in the sample before", size(used.totalAt(time)), "dim"),
    card.total_bytes > 0 && row("Capacity", size(card.total_bytes), "dim"),
  ];
}
