// Who held what on a GPU at the chosen instant.

import { el, joined } from "../dom.js";
import { clock, size } from "../format.js";
import { intervalLink, processLink } from "../links.js";
import { processRows, restRows, row } from "./holders.js";
import { during } from "./lanes.js";
import { layersOf, TICK } from "./layer.js";

const NAMED_TESTS = 4;

function failureNote({ bytes, process, finding, isRefusal }) {
  const what = isRefusal ? " refused to start" : ` could not get ${size(bytes)}`;
  const why = finding && [" · ", el("a", { href: (finding.place ?? finding).href }, "Why")];
  return el("div.failure", "✕ ", processLink(process), what, why);
}

export function instantView(card, time, step) {
  const isNow = (seconds) => Math.abs(seconds - time) <= TICK;
  const running = during(card.run.intervals, time).filter(({ kind }) => kind !== "fixture");
  const more = running.length > NAMED_TESTS && ` and ${running.length - NAMED_TESTS} more`;
  const failure = card.failures.find(({ at }) => isNow(at));
  const oom = failure?.finding?.oom;
  return [
    el("h3", `${card.label} at ${clock(time, step)}`),
    running.length > 0 &&
      el("p", "during ", joined(running.slice(0, NAMED_TESTS).map(intervalLink)), more),
    failure && failureNote(failure),
    processRows(card, time),
    row("Allocated", layersOf(card).allocated.totalAt(time), "total"),
    restRows(card, time, oom && isNow(oom.seconds) ? oom : undefined),
  ];
}
