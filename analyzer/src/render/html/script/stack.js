// Stacks, with the user's own frames in full and each run of library frames folded.

import { report } from "./data.js";
import { disclosure, el } from "./dom.js";
import { count } from "./format.js";

const NAMED_LIBRARIES = 3;
// A stack shows the frames of the first kind that it has. All of an installed engine is library code.
const TELLING = [
  (frame) => frame.is_users && frame.has_line,
  (frame) => frame.is_python,
  (frame) => frame.is_users,
];

export function framesOf(stack) {
  return report.stacks[stack].frames.map((frame) => report.frames[frame]);
}

export function siteOf(stack) {
  return report.frames[report.stacks[stack].site];
}

/** Innermost first: a frame that is shown, or an array of frames that are folded. */
export function folded(stack) {
  const frames = framesOf(stack);
  const isShown = TELLING.find((test) => frames.some(test));
  const parts = [];
  for (const frame of frames) {
    if (frame === siteOf(stack) || isShown?.(frame)) parts.push(frame);
    else if (Array.isArray(parts.at(-1))) parts.at(-1).push(frame);
    else parts.push([frame]);
  }
  return parts;
}

export function librariesOf(frames) {
  const names = [...new Set(frames.map((frame) => frame.library).filter((name) => name))];
  const more = names.length > NAMED_LIBRARIES ? ", …" : "";
  return names.slice(0, NAMED_LIBRARIES).join(", ") + more || "unnamed code";
}

export function frameView(frame) {
  return [el("span.line", frame.label), frame.source && el("pre", frame.source)];
}

export function stackView(stack) {
  const line = (frame, style) => el(`li.${style}`, frameView(frame));
  const fold = (frames) => {
    const summary = `${count(frames.length, "library frame")}: ${librariesOf(frames)}`;
    return el(
      "li",
      disclosure(summary, () =>
        el(
          "ol",
          frames.map((frame) => line(frame, "")),
        ),
      ),
    );
  };
  const parts = folded(stack).map((part) => (Array.isArray(part) ? fold(part) : line(part, "own")));
  return el("ol.stack", { "aria-label": "Stack, innermost frame first" }, parts);
}

/** The line that tells the stack from others, and its caller, as far as it has them. */
export function siteLabels(stack) {
  const site = siteOf(stack);
  const shown = folded(stack).filter((part) => !Array.isArray(part));
  return site ? [site.label, shown[shown.indexOf(site) + 1]?.label] : [];
}

/** It opens to the stack. */
export function siteView(stack) {
  const [site, caller] = siteLabels(stack);
  if (!site) return el("span.dim", "no stack");
  const lines = [site, caller && el("span.dim", ` ← ${caller}`)];
  return disclosure(el("span.line", lines), () => stackView(stack));
}
