// Canvases, and the style sheet's colours on them. Each process has a texture as well as a colour.

import { el } from "../dom.js";

// Room for the labels at the left of each chart, and for the last at its right.
export const GUTTER = 58;
const MARGIN = 8;
const TILE = 10;
// Strokes within a tile, by a process's place in the palette.
const TEXTURES = [
  "",
  "M0 10L10 0",
  "M4 5h2",
  "M0 0L10 10",
  "M0 5h10",
  "M5 0v10",
  "M0 10L10 0M0 0L10 10",
];

const paints = new Map();

export function forgetColours() {
  paints.clear();
}

/** A canvas does not understand the style sheet's variables, so an element resolves them. */
export function colour(name) {
  if (!paints.has(name)) {
    const probe = document.body.appendChild(el("i", { style: { color: `var(--${name})` } }));
    paints.set(name, getComputedStyle(probe).color);
    probe.remove();
  }
  return paints.get(name);
}

/** `hue` is a process's place in the palette, or the name of a colour that has no texture. */
export function texture(hue) {
  const key = `texture-${hue}`;
  if (!paints.has(key)) {
    const pen = new OffscreenCanvas(TILE, TILE).getContext("2d");
    // When the colours come round again, each has another texture.
    const [index, round] = [hue % TEXTURES.length, Math.floor(hue / TEXTURES.length)];
    pen.fillStyle = colour(Number.isNaN(index) ? hue : `hue-${index}`);
    pen.fillRect(0, 0, TILE, TILE);
    pen.strokeStyle = colour("texture");
    pen.stroke(new Path2D(TEXTURES[(hue + round) % TEXTURES.length] ?? ""));
    paints.set(key, pen.createPattern(pen.canvas, "repeat"));
  }
  return paints.get(key);
}

export function swatch(hue) {
  const canvas = el("canvas.swatch", { width: 14, height: 14, "aria-hidden": "true" });
  const pen = canvas.getContext("2d");
  pen.fillStyle = texture(hue);
  pen.fillRect(0, 0, canvas.width, canvas.height);
  return canvas;
}

export function plotWidth(canvas) {
  return Math.max(1, canvas.clientWidth - GUTTER - MARGIN);
}

/** A cleared canvas whose origin is the left edge of the plot. */
export function penFor(canvas) {
  canvas.width = Math.round(canvas.clientWidth * devicePixelRatio);
  canvas.height = Math.round(canvas.clientHeight * devicePixelRatio);
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  pen.translate(GUTTER, 0);
  pen.font = `11px ${getComputedStyle(canvas).fontFamily}`;
  pen.textBaseline = "middle";
  return pen;
}

export function stroke(pen, points, name, { dash = [], width = 1 } = {}) {
  pen.beginPath();
  for (const [x, y] of points) pen.lineTo(x, y);
  pen.setLineDash(dash);
  Object.assign(pen, { strokeStyle: colour(name), lineWidth: width });
  pen.stroke();
  pen.setLineDash([]);
}

export function write(pen, text, x, y, name, align = "left") {
  Object.assign(pen, { fillStyle: colour(name), textAlign: align });
  pen.fillText(text, x, y);
}

/** Legible on any band. */
export function writeOnPlate(pen, text, x, y) {
  pen.fillStyle = colour("plate");
  pen.fillRect(x - 4, y - 8, pen.measureText(text).width + 8, 15);
  write(pen, text, x, y, "text");
}

/** The first of the texts that fits. */
export function fitting(pen, texts, width) {
  return texts.find((text) => pen.measureText(text).width <= width);
}
