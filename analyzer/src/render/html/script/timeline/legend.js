// What the charts' colours, textures and signs stand for.

import { el } from "../dom.js";
import { processName } from "../format.js";
import { lanesOf, MARKS } from "./lanes.js";
import { layersOf } from "./layer.js";
import { swatch } from "./paint.js";

const LEGEND_PROCESSES = 7;

export function legend(run) {
  const processes = run.processes.filter((process) => process.peak_bytes > 0);
  const largest = processes
    .toSorted((one, other) => other.peak_bytes - one.peak_bytes)
    .slice(0, LEGEND_PROCESSES);
  const has = (layer) => run.cards.some((card) => layersOf(card)[layer].peak > 0);
  const isUsed = (mark) => lanesOf(run).tests.some((test) => test.mark === mark);
  const marks = Object.values(MARKS).reverse().filter(isUsed);
  const item = (sign, text) => el("li", sign, text);
  return el(
    "ul.legend",
    largest.map((process) => item(swatch(process.hue), processName(process))),
    processes.length > largest.length && item("", `and ${processes.length - largest.length} more`),
    has("cached") && item(swatch("idle"), "idle in the driver's pools"),
    has("tensors") && item(el("i.dotted"), "PyTorch's tensors"),
    has("used") && item(el("i.solid"), "in use on the whole GPU, as sampled"),
    run.failures.length > 0 && item(el("b.bad", "✕"), "failed allocation"),
    marks.map(({ sign, tone, text }) => item(el(`b.mark.${tone}`, sign), text)),
  );
}
