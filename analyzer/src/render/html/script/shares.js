// A GPU's memory divided into parts, as a table whose bars follow on from each other.

import { el, table } from "./dom.js";
import { percent, size } from "./format.js";

/** Each part has its `bytes`, its `text`, and perhaps the `style` of its bar. */
export function sharesTable(heading, parts, total, figure = size) {
  const whole = Math.max(
    total,
    parts.reduce((sum, { bytes }) => sum + Math.max(0, bytes), 0),
  );
  let reached = 0;
  const rows = parts.map(({ text, bytes, style = "" }) => {
    const bar = { left: percent(reached, whole), width: percent(Math.max(0, bytes), whole) };
    reached += Math.max(0, bytes);
    const edge = whole > total && el("b", { style: { left: percent(total, whole) } });
    return [
      text,
      figure(bytes),
      el(
        "div.track",
        { "aria-hidden": "true" },
        bytes > 0 && el(`i.${style}`, { style: bar }),
        edge,
      ),
    ];
  });
  const element = table([`<${heading}`, "Size", `<Of ${figure(total)}`], rows);
  element.classList.add("shares");
  return element;
}
