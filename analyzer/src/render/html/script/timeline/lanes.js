// The ruler above the charts: the time, and a lane of tests for each runner.

import { clock } from "../format.js";
import { colour, fitting, penFor, plotWidth, stroke, write } from "./paint.js";

const AXIS = 22;
const LANE = 20;
const MOST_LANES = 4;
const TICK_PIXELS = 110;
// Each has a sign, so that its colour need not be seen.
const MARKS = { bad: "▲", warn: "✕" };

function toneOf({ test }) {
  if (test?.findings.some((finding) => finding.fails || finding.full_pool)) return "bad";
  const isVictim = test?.suffered.length > 0 || test?.findings.some(({ kind }) => kind === "oom");
  return isVictim ? "warn" : undefined;
}

/** The run's tests, each with the first lane that is free when it begins. */
export function lanesOf(run) {
  if (!run.lanes) {
    const [tests, ends] = [run.intervals.filter(({ kind }) => kind === "test"), []];
    for (const interval of tests) {
      const free = ends.findIndex((end) => end <= interval.from);
      const lane = free < 0 ? ends.length : free;
      ends[lane] = interval.to ?? Infinity;
      Object.assign(interval, { lane, tone: toneOf(interval) });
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
  for (const tone of [undefined, "warn", "bad"]) {
    const reached = [];
    for (const test of tests.filter((test) => test.tone === tone)) {
      const left = Math.round(x(test.from));
      const length = Math.max(Math.round(x(test.to ?? Infinity)) - left - 1, tone ? 3 : 1);
      if (left + length <= reached[test.lane]) continue;
      const [top, isClear] = [AXIS + test.lane * pitch, !(left < reached[test.lane] + 8)];
      reached[test.lane] = left + length;
      pen.fillStyle = colour(tone ? `${tone}-fill` : "idle");
      pen.fillRect(left, top, length, Math.max(1, pitch - 2));
      const mark = tone ? `${MARKS[tone]} ` : "";
      const names = [test.name, test.name.split("::").at(-1)].map((name) => mark + name);
      const text = pitch === LANE && length > 14 && fitting(pen, [...names, mark], length - 6);
      const middle = top + pitch / 2;
      if (text) write(pen, text, left + 4, middle, "text");
      else if (tone && isClear)
        write(pen, MARKS[tone], left + length / 2, middle, "text", "center");
    }
  }
}
