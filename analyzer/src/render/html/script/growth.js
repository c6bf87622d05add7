// A place that grows: its live bytes against time, and its rate.

import { el } from "./dom.js";
import { clock, count, size } from "./format.js";

// The curve is stretched to its box, and the labels around it are HTML.
const SIDE = 1000;
// In seconds. A rate is given for the longest of these that the rise lasted, so it is no forecast.
const PERIODS = [
  [3600, "an hour"],
  [60, "a minute"],
  [1, "a second"],
];

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

function growthRates(growth, seconds) {
  const rates = [[size(growth.bytes_per_step), `a step, in ${count(growth.steps, "step")}`]];
  const [period, name] = PERIODS.find(([period]) => seconds >= period) ?? [];
  if (period) rates.push([size(Math.round(growth.bytes_per_second * period)), name]);
  return el(
    "p.rates",
    rates.map(([figure, unit]) => el("span", el("b", figure), ` ${unit}`)),
  );
}

export function growthView({ growth, tone }) {
  const { curve } = growth;
  const [first, last] = [curve[0], curve.at(-1)];
  const length = last.seconds - first.seconds || 1;
  const points = curve.map(({ seconds, bytes }) => [
    (SIDE * (seconds - first.seconds)) / length,
    SIDE * (1 - bytes / last.bytes),
  ]);
  const time = (point) => clock(point.seconds, length / 100);
  const words = (point) => `${size(point.bytes)} at ${time(point)}`;
  const readout = el("span.readout");
  const plot = shape(
    "svg",
    {
      viewBox: `0 0 ${SIDE} ${SIDE}`,
      preserveAspectRatio: "none",
      role: "img",
      "aria-label": `Live bytes of this place, from ${words(first)} to ${words(last)}`,
    },
    shape("polygon", { points: [[0, SIDE], ...points, [SIDE, SIDE]].join(" ") }),
    shape("polyline", { points: points.join(" ") }),
  );
  plot.addEventListener("pointermove", ({ clientX }) => {
    const { left, width } = plot.getBoundingClientRect();
    const share = Math.min(1, Math.max(0, (clientX - left) / width));
    readout.textContent = words(curve[Math.round(share * (curve.length - 1))]);
  });
  plot.addEventListener("pointerleave", () => readout.replaceChildren());
  return el(
    `figure.growth.${tone}`,
    growthRates(growth, last.seconds - first.seconds),
    el("div.sizes", el("span", size(last.bytes)), el("span", "0")),
    plot,
    el("div.times", el("span", time(first)), readout, el("span", time(last))),
  );
}
