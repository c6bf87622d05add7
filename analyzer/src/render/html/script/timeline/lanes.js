// The ruler above the charts: the time, and a lane for each test that runs at once.

import { isVictim } from "../data.js";
import { clock } from "../format.js";
import { TICK } from "./layer.js";
import { colour, fitting, penFor, plotWidth, stroke, write } from "./paint.js";

const AXIS = 22;
const LANE = 20;
const MOST_LANES = 4;
const TICK_PIXELS = 110;
// Each has a sign, so that its colour need not be seen. A later one is drawn over an earlier one.
export const MARKS = {
  victim: { sign: "✕", tone: "warn", text: "victim of another's memory" },
  greedy: { sign: "!", tone: "warn", text: "ran out of memory by itself" },
  culprit: { sign: "▲", tone: "bad", text: "test to mend" },
};

function markOf(test) {
  if (test.findings.some((finding) => finding.fails || finding.full_pool)) return MARKS.culprit;
  if (isVictim(test)) return MARKS.victim;
  return test.findings.some(({ kind }) => kind === "oom") ? MARKS.greedy : undefined;
}

export function during(items, time) {
  return items.filter(({ from, to }) => from <= time + TICK && (to === null || time + TICK < to));
}

/** The run's tests, each with the first lane that is free when it begins. */
export function lanesOf(run) {
  if (!run.lanes) {
    const [tests, ends] = [run.intervals.filter(({ kind }) => kind === "test"), []];
    for (const interval of tests) {
      const free = ends.findIndex((end) => end <= interval.from);
      const lane = free < 0 ? ends.length : free;
      ends[lane] = interval.to ?? Infinity;
      Object.assign(interval, { lane, mark: interval.test && markOf(interval.test) });
    }
    // Many lanes share the room of a few.
    const pitch = LANE * Math.min(1, MOST_LANES / ends.length);
    run.lanes = { tests, pitch, height: AXIS + pitch * ends.length + 2 };
  }
  return run.lanes;
}

export function testAt(run, time, y) {
  const { tests, pitch } = lanesOf(run);
  const lane = Math.floor((y - AXIS) / pitch);
  return tests.find(
    (test) => test.lane === lane && test.from <= time && time <= (test.to ?? Infinity),
  );
}

function drawAxis(pen, width, { from, to }) {
  const rough = ((to - from) * TICK_PIXELS) / width;
  const power = 10 ** Math.floor(Math.log10(rough));
  const decimal = [1, 2, 5, 10].map((times) => times * power);
  const steps = rough > 10 ? [15, 30, 60, 120, 300, 600, 900, 1800, 3600, 7200, 21600] : decimal;
  const step = steps.find((seconds) => seconds >= rough * 0.8) ?? Math.ceil(rough / 86400) * 86400;
  for (let tick = Math.ceil(from / step); tick * step <= to; tick++) {
    const x = Math.round(((tick * step - from) / (to - from)) * width) + 0.5;
    const text = clock(tick * step, step);
    stroke(
      pen,
      [
        [x, 4],
        [x, AXIS - 3],
      ],
      "dim",
    );
    if (fitting(pen, [text], width - x)) write(pen, text, x + 4, 10, "dim");
  }
}

export function drawLanes(canvas, run, view, tests) {
  const { pitch, height } = lanesOf(run);
  canvas.style.height = `${height}px`;
  const [pen, width] = [penFor(canvas), plotWidth(canvas)];
  const x = (time) =>
    Math.min(width, Math.max(0, ((time - view.from) / (view.to - view.from)) * width));
  drawAxis(pen, width, view);
  if (height > AXIS + 2) write(pen, "tests", -6, AXIS + LANE / 2, "dim", "right");
  // Those with findings go on top, the failing last, and are never too narrow to see.
  for (const mark of [undefined, ...Object.values(MARKS)]) {
    const reached = [];
    for (const test of tests.filter((test) => test.mark === mark)) {
      const left = Math.round(x(test.from));
      const length = Math.max(Math.round(x(test.to ?? Infinity)) - left - 1, mark ? 3 : 1);
      if (left + length <= reached[test.lane]) continue;
      const [top, isClear] = [AXIS + test.lane * pitch, !(left < reached[test.lane] + 8)];
      reached[test.lane] = left + length;
      pen.fillStyle = colour(mark ? `${mark.tone}-fill` : "idle");
      pen.fillRect(left, top, length, Math.max(1, pitch - 2));
      const sign = mark ? `${mark.sign} ` : "";
      const names = [test.name, test.name.split("::").at(-1)].map((name) => sign + name);
      const text = pitch === LANE && length > 14 && fitting(pen, [...names, sign], length - 6);
      const middle = top + pitch / 2;
      if (text) write(pen, text, left + 4, middle, "text");
      else if (mark && isClear) write(pen, mark.sign, left + length / 2, middle, "text", "center");
    }
  }
}
