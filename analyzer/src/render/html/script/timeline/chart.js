// One GPU's chart: its processes stacked, under its capacity.

import { size, unitOf } from "../format.js";
import { drawBands, drawLabel } from "./bands.js";
import { layersOf } from "./layer.js";
import { penFor, plotWidth, stroke, write } from "./paint.js";

const HEADROOM = 20;
const FOOT = 7;
// Test boundaries closer than this, on average, would be a grey wash.
const BOUNDARY_PIXELS = 7;

function drawGrid({ pen, width, top, y }, card) {
  const [scale, unit] = unitOf(top / 2);
  const rough = top / scale / (y(0) > 150 ? 5 : 4);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = Math.max(1, power * [1, 2, 5, 10].find((times) => power * times >= rough));
  for (let value = 0; value * scale <= top; value += step) {
    const level = Math.round(y(value * scale)) + 0.5;
    stroke(
      pen,
      [
        [0, level],
        [width, level],
      ],
      "line",
    );
    if (value && Math.abs(level - y(card.total_bytes)) < 12) continue;
    write(pen, value ? `${value} ${unit}` : "0", -6, level, "dim", "right");
  }
}

function drawLine({ pen, width, y, view }, layer, name, style) {
  if (layer.peak === 0) return;
  const points = layer.columns(view.from, view.to, width).flatMap((column) => {
    const level = y(layer.totals[column.instant]);
    return [
      [column.x, level],
      [column.x + column.width, level],
    ];
  });
  stroke(pen, points, name, style);
}

function drawBoundaries({ pen, width, x, y }, tests) {
  if (tests.length * BOUNDARY_PIXELS > width) return;
  const edges = new Set(
    tests.flatMap(({ from, to }) => [x(from), x(to ?? Infinity)].map(Math.round)),
  );
  for (const edge of edges) {
    if (edge >= 0 && edge <= width)
      stroke(
        pen,
        [
          [edge + 0.5, 0],
          [edge + 0.5, y(0)],
        ],
        "boundary",
      );
  }
}

/** A stalk as tall as the request stands on what was in use, under a cross. */
function drawFailures({ pen, width, x, y }, card) {
  const drawn = new Set();
  for (const { at, bytes, finding } of card.failures) {
    const across = Math.round(x(at));
    if (across < 0 || across > width || drawn.has(across)) continue;
    drawn.add(across);
    const { oom } = finding ?? {};
    const held = oom ? oom.total_bytes - oom.free_bytes : layersOf(card).allocated.totalAt(at);
    const tip = Math.max(y(held + bytes), 7);
    stroke(
      pen,
      [
        [across, Math.max(y(held), 7)],
        [across, tip],
      ],
      "bad",
      { width: 1.5 },
    );
    stroke(
      pen,
      [
        [across - 4, tip - 4],
        [across + 4, tip + 4],
      ],
      "bad",
      { width: 2 },
    );
    stroke(
      pen,
      [
        [across - 4, tip + 4],
        [across + 4, tip - 4],
      ],
      "bad",
      { width: 2 },
    );
  }
}

function drawCapacity({ pen, width, top, y }, { total_bytes: total }) {
  if (total === 0) return;
  if (total > top) {
    write(pen, `↑ capacity ${size(total)}, above this scale`, width - 4, 9, "dim", "right");
    return;
  }
  stroke(
    pen,
    [
      [0, y(total)],
      [width, y(total)],
    ],
    "text",
    { dash: [7, 4], width: 1.5 },
  );
  write(pen, "capacity", -6, y(total), "text", "right");
}

/** The most that any of the GPU's layers reaches. */
export function highest(card, { from, to }) {
  const peak = (layer) => layer.totals[layer.peakWithin(from, to)];
  const { allocated, cached, used } = layersOf(card);
  return Math.max(peak(allocated) + peak(cached), peak(used));
}

/** `tests` are the intervals in view. Gives the level of the stack at the chosen instant. */
export function drawChart(canvas, card, view, tests) {
  const [pen, width] = [penFor(canvas), plotWidth(canvas)];
  const layers = layersOf(card);
  const allocated = layers.allocated.totals[layers.allocated.peakWithin(view.from, view.to)];
  // Managed memory can pass the GPU's capacity.
  const top = (view.fits ? highest(card, view) : Math.max(card.total_bytes, allocated)) || 1024;
  const floor = canvas.clientHeight - FOOT;
  const plot = {
    pen,
    width,
    top,
    view,
    x: (time) => ((time - view.from) / (view.to - view.from)) * width,
    y: (bytes) => floor - (bytes / top) * (floor - HEADROOM),
  };
  drawGrid(plot, card);
  const labels = drawBands(plot, card);
  drawBoundaries(plot, tests);
  drawLine(plot, layers.used, "sampled", { width: 1.25 });
  drawLine(plot, layers.tensors, "text", { dash: [2, 2], width: 1.25 });
  for (const [series, box] of labels) drawLabel(plot, series, box);
  drawCapacity(plot, card);
  drawFailures(plot, card);
  return plot.y(layers.allocated.totalAt(view.at));
}
