// A scheduled run: for each GPU, how much was booked, and which worker ran which test.

import { cardOf, report, testNamed } from "./data.js";
import { el, fill, joined, prose } from "./dom.js";
import { clock, duration, percent, size } from "./format.js";

// A lane draws at most one ordinary test in each of this many parts of its width.
const PARTS = 1000;
const HUES = 7;
const WHY = {
  unknown: "not in the plan",
  "sizes-itself": "sizes itself from the free memory",
  "too-few-cards": "planned on more GPUs than there are",
  "unknown-cards": "the GPU's size is not known",
  starved: "run again after it was starved",
  "no-room": "leaks or processes outside the run left too little room",
};

function barTitle(test, share) {
  const lines = [test.id, duration(test.to_seconds - test.from_seconds)];
  if (share) lines.push(`needed ${size(share.needed_bytes)}, booked ${size(share.booked_bytes)}`);
  if (share?.has_outgrown) lines.push(`outgrew the plan's ${size(share.planned_bytes)}`);
  if (share?.is_alone) lines.push(`alone on the GPU: ${WHY[test.why]}`);
  if (test.was_starved) lines.push("starved by other workers, and run again");
  return lines.join("\n");
}

function barTone(test, share) {
  if (share?.has_outgrown) return "outgrown";
  if (test.was_starved) return "starved";
  return share?.is_alone ? "alone" : "";
}

function workerLane({ run, start, seconds }, worker, entries) {
  let drawnUntil = Number.NEGATIVE_INFINITY;
  const bars = entries.map(({ test, share }) => {
    const tone = barTone(test, share);
    const isMarked = tone === "outgrown" || tone === "starved";
    if (!isMarked && test.to_seconds < drawnUntil + seconds / PARTS) return false;
    drawnUntil = test.to_seconds;
    const row = testNamed(run, test.id, test.attempt);
    const style = {
      left: percent(test.from_seconds - start, seconds),
      width: percent(test.to_seconds - test.from_seconds, seconds),
      backgroundColor: isMarked ? "" : `var(--hue-${worker % HUES})`,
    };
    const attributes = { href: row && `#test-${row.number}`, title: barTitle(test, share), style };
    const name = test.id.slice(test.id.split("[")[0].lastIndexOf(":") + 1);
    return el(`a.${tone}`, attributes, name, share && el("small", size(share.needed_bytes)));
  });
  return [el("span.dim", `worker ${worker}`), el("div.turns", bars)];
}

/** The sum of the bookings over time, as a shape. One that is alone takes the whole GPU. */
function bookedLane({ start, seconds }, entries, capacity) {
  const changes = entries.flatMap(({ test, share }) => {
    const bytes = share.is_alone ? capacity : share.booked_bytes;
    return [
      [test.from_seconds, bytes],
      [test.to_seconds, -bytes],
    ];
  });
  changes.sort((one, other) => one[0] - other[0]);
  const heights = new Array(PARTS).fill(0);
  let [sum, part] = [0, 0];
  for (const [at, bytes] of changes) {
    const next = Math.min(PARTS - 1, Math.floor(((at - start) / (seconds || 1)) * PARTS));
    heights.fill(sum, part + 1, next + 1);
    [sum, part] = [sum + bytes, next];
    heights[part] = Math.max(heights[part], sum);
  }
  const points = heights.flatMap((height, index) => {
    const top = percent(capacity - Math.min(height, capacity), capacity);
    return [`${percent(index, PARTS)} ${top}`, `${percent(index + 1, PARTS)} ${top}`];
  });
  const clipPath = `polygon(0% 100%, ${points.join(", ")}, 100% 100%)`;
  const title = `At most ${size(Math.max(...heights))} of ${size(capacity)} was booked`;
  return [
    el("span.dim", "booked"),
    el("div.booked", { title }, el("div", { style: { clipPath } })),
  ];
}

function cardChart(scale, card, entries) {
  const workers = [...Map.groupBy(entries, ({ test }) => test.worker)];
  workers.sort((one, other) => one[0] - other[0]);
  const times = [0, 0.5, 1].map((part) => clock(part * scale.seconds, scale.seconds / 100));
  return el(
    "figure.schedule",
    el("h3", card ? `${card.label}, ${size(card.total_bytes)}` : "Tests with no GPU memory"),
    card && bookedLane(scale, entries, card.total_bytes),
    workers.map(([worker, own]) => workerLane(scale, worker, own)),
    el(
      "div.times.dim",
      times.map((time) => el("span", time)),
    ),
  );
}

function scheduleCharts({ schedule, lines }) {
  const run = report.runs[schedule.run];
  const scale = { run, start: schedule.tests[0].from_seconds, seconds: schedule.seconds };
  const entries = schedule.tests.flatMap((test) =>
    test.cards.length > 0 ? test.cards.map((share) => ({ test, share })) : [{ test }],
  );
  const byCard = Map.groupBy(entries, ({ share }) => cardOf(run, share?.device));
  const cards = [...run.cards, undefined].filter((card) => byCard.has(card));
  return [
    report.runs.length > 1 && el("h3", run.label),
    el("p.schedule-summary", joined(lines.map(prose), "\n")),
    cards.map((card) => cardChart(scale, card, byCard.get(card))),
  ];
}

export function scheduleView(section) {
  const key = (tone, text) => el("li", el(`i.${tone}`), text);
  const legend = el(
    "ul.legend.schedule-key",
    key("alone", "alone on its GPU"),
    key("outgrown", "outgrew the plan"),
    key("starved", "starved, and run again"),
  );
  fill(section, report.schedules.map(scheduleCharts), legend);
  return () => undefined;
}
