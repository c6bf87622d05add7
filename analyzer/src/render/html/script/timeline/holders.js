// The rows of an instant: they divide a GPU's capacity, and each process's rows divide its share.

import { disclosure, el } from "../dom.js";
import { count, size, sumOf } from "../format.js";
import { intervalLink, processLink } from "../links.js";
import { siteLabels, siteView } from "../stack.js";
import { during } from "./lanes.js";
import { layersOf } from "./layer.js";
import { swatch } from "./paint.js";

const NAMED_PROCESSES = 12;
const NAMED_LINES = 4;
const FOLDED_LINES = 100;

export function row(what, bytes, style = "") {
  return el(`div.row.${style}`, el("div", what), el("span", size(bytes)));
}

function lineRow(run, { holdings, bytes }, style) {
  const owners = [...new Set(holdings.map(({ interval }) => interval))].filter((owner) => owner);
  const more = owners.length > 1 && ` and ${owners.length - 1} more`;
  const by = owners.length > 0 && el("div.dim", "by ", intervalLink(owners.at(-1)), more);
  return row([siteView(run.origins[holdings[0].origin]), by], bytes, style);
}

/** A row for each of the largest lines, and one that opens to the others. */
function lineRows(run, live) {
  const summed = (holdings) => ({ holdings, bytes: sumOf(holdings) });
  const largestFirst = (one, other) => other.bytes - one.bytes;
  const stacks = [...Map.groupBy(live, ({ origin }) => origin).values()].map(summed);
  // Stacks that differ only within a library would be rows that read the same.
  const label = ({ holdings }) => siteLabels(run.origins[holdings[0].origin]).join("\n");
  const lines = [...Map.groupBy(stacks.sort(largestFirst), label).values()]
    .map((alike) => summed(alike.flatMap(({ holdings }) => holdings)))
    .sort(largestFirst);
  const others = lines.splice(NAMED_LINES);
  const opened = () => others.slice(0, FOLDED_LINES).map((line) => lineRow(run, line));
  return [
    lines.map((line) => lineRow(run, line, "part")),
    others.length > 0 &&
      row(disclosure(count(others.length, "other line"), opened), sumOf(others), "part"),
  ];
}

/** `held` is what the process has allocated, and `live` are those of its allocations that have a line. */
function partRows(run, held, live, torch) {
  // Which line made PyTorch's cache grow says little, where its tensors can be seen.
  const named = live.filter((it) => !(torch ? it.is_segment : it.is_tensor));
  const unnamed = held - sumOf(named);
  // The curve of the tensors leaves out the briefest, and may be thinned.
  const inTensors = torch && Math.max(torch.tensors, sumOf(named.filter((it) => it.is_tensor)));
  const idle = torch ? Math.max(0, Math.min(unnamed, torch.reserved - inTensors)) : 0;
  const rest = unnamed - idle;
  const restName = rest < 0 ? "tensors whose memory is unmapped" : "smaller or briefer allocations";
  return [
    lineRows(run, named),
    rest !== 0 && row(restName, rest, "part.dim"),
    idle > 0 && row("PyTorch's idle cache", idle, "part.dim"),
  ];
}

export function processRows(card, time) {
  const { allocated, tensors, reserved } = layersOf(card);
  const held = [...allocated.heldAt(time)]
    .map(([index, bytes]) => ({ index, bytes }))
    .sort((one, other) => other.bytes - one.bytes);
  const others = held.splice(NAMED_PROCESSES);
  const [inTensors, inTorch] = [tensors.heldAt(time), reserved.heldAt(time)];
  const live = Map.groupBy(during(card.holdings, time), ({ process }) => process);
  const rows = held.map(({ index, bytes }) => {
    const { process, tensors: steps } = card.series[index];
    const torch = { tensors: inTensors.get(index) ?? 0, reserved: inTorch.get(index) ?? 0 };
    return el(
      "div",
      row([swatch(process.hue), processLink(process)], bytes, "holder"),
      partRows(card.run, bytes, live.get(process) ?? [], steps.length > 0 && torch),
    );
  });
  const rest = others.length > 0 && count(others.length, "other process");
  return [rows, rest && row(rest, sumOf(others), "holder")];
}

/** What the trace leaves of the capacity. At a failure, `oom` is better than the last sample. */
export function restRows(card, time, oom) {
  const { allocated, cached, used, untraced } = layersOf(card);
  const idle = cached.totalAt(time);
  const sampled = untraced.map((layer) => layer.totalAt(time));
  const wanted = oom ? [oom.overhead_bytes, sampled[1], Infinity] : sampled;
  let left = card.total_bytes - allocated.totalAt(time) - idle - (oom?.free_bytes ?? 0);
  // The sample is older than the instant, so its parts may no longer fit.
  const [overhead, foreign, unexplained] = wanted.map((bytes) => {
    const part = Math.max(0, Math.min(bytes, left));
    left -= part;
    return part;
  });
  const isKnown = oom || used.instantAt(time) > 0;
  const free = (oom?.free_bytes ?? 0) + Math.max(0, left);
  const parts = [
    [[swatch("idle"), "Idle in the driver's pools"], idle],
    ["Driver overhead", overhead],
    ["Processes outside the run", foreign],
    ["Unexplained", unexplained],
    ["Not on the GPU, such as managed memory", card.total_bytes > 0 ? Math.min(0, left) : 0],
  ];
  return [
    parts.map(([what, bytes]) => bytes !== 0 && row(what, bytes, "rest")),
    card.total_bytes > 0 && [
      row(isKnown ? "Free" : "Free, or not traced", free, "rest"),
      row("Capacity", card.total_bytes, "capacity"),
    ],
  ];
}
