// A GPU's processes as bands, one on top of the other.

import { processName, size } from "../format.js";
import { layersOf } from "./layer.js";
import { colour, fitting, texture, writeOnPlate } from "./paint.js";

/** Gives each series that has room for a label, with the box for it. */
export function drawBands({ pen, width, y, view }, card) {
  const { allocated, cached } = layersOf(card);
  const [heldAt, roomiest] = [allocated.walk(), new Map()];
  const step = (view.to - view.from) / width;
  const bases = new Float64Array(width);
  for (const column of allocated.columns(view.from, view.to, width)) {
    let base = 0;
    for (const [series, bytes] of heldAt(column.instant)) {
      const [high, low] = [y(base + bytes), y(base)];
      pen.fillStyle = texture(card.series[series].process.hue);
      pen.fillRect(column.x, Math.min(high, low - 1), column.width, Math.max(low - high, 1));
      pen.fillStyle = colour("edge");
      pen.fillRect(column.x, Math.min(high, low - 1), column.width, 1);
      base += bytes;
      // A label goes on the widest stretch in which its band stays put.
      const { best, open } = roomiest.get(series) ?? {};
      const goesOn = open?.high === high && open.low === low && open.x + open.width === column.x;
      const box = goesOn
        ? { ...open, width: open.width + column.width }
        : { ...column, high, low, bytes };
      const isBetter = low - high >= 16 && box.width > (best?.width ?? 0);
      roomiest.set(series, { open: box, best: isBetter ? box : best });
    }
    bases.fill(base, column.x, column.x + column.width);
  }
  pen.fillStyle = texture("idle");
  for (let x = 0; x < width && cached.peak > 0; x++) {
    // At the pixel's own instant, since a pool's idle part falls as its allocations rise.
    const idle = cached.totalAt(
      allocated.peakTime(view.from + x * step, view.from + (x + 1) * step),
    );
    pen.fillRect(x, y(bases[x] + idle), 1, y(0) - y(idle));
  }
  return [...roomiest]
    .filter(([, { best }]) => best)
    .map(([series, { best }]) => [card.series[series], best]);
}

export function drawLabel({ pen }, { process }, box) {
  const texts = [
    `${processName(process)}, ${size(box.bytes)}`,
    processName(process),
    `pid ${process.pid}`,
  ];
  const text = fitting(pen, texts, box.width - 12);
  if (!text) return;
  const left = box.x + (box.width - pen.measureText(text).width) / 2;
  writeOnPlate(pen, text, left, (box.high + box.low) / 2);
}
