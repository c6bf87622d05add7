// What the charts' colours, textures and signs stand for.

import { el } from "../dom.js";
import { processName } from "../format.js";
import { lanesOf } from "./lanes.js";
import { layersOf } from "./layer.js";
import { swatch } from "./paint.js";

const LEGEND_PROCESSES = 7;

export function legend(run) {
  const processes = run.processes.filter((process) => process.peak_bytes > 0);
  const largest = processes
    .toSorted((one, other) => other.peak_bytes - one.peak_bytes)
    .slice(0, LEGEND_PROCESSES);
  const has = (layer) => run.cards.some((card) => layersOf(card)[layer].peak > 0);
  const hasTone = (tone) => lanesOf(run).tests.some((test) => test.tone === tone);
  const item = (sign, text) => el("li", sign, text);
  return el(
    "ul.legend",
    largest.map((process) => item(swatch(process.hue), processName(process))),
    processes.length > largest.length && item("", `and ${processes.length - largest.length} more`),
    has("cached") && item(swatch("idle"), "idle in the driver's pools"),
    has("tensors") && item(el("i.dotted"), "PyTorch's tensors"),
    has("used") && item(el("i.solid"), "card used, as sampled"),
    run.cards.some((card) => card.failures.length > 0) && item(el("b.bad", "✕"), "out of memory"),
    hasTone("bad") && item(el("b.mark.bad", "▲"), "test to blame"),
    hasTone("warn") && item(el("b.mark.warn", "✕"), "victim"),
  );
}
