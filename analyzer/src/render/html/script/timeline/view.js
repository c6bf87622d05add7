// The timeline: a chart for each GPU, their controls, and the chosen instant.

import { report } from "../data.js";
import { button, checkbox, choice, el, fill } from "../dom.js";
import { clock, intervalName, size } from "../format.js";
import { timelineFragment } from "../links.js";
import { Camera } from "./camera.js";
import { drawChart, highest } from "./chart.js";
import { keysHelp, moveButtons, pressKey } from "./controls.js";
import { listen } from "./gestures.js";
import { instantView } from "./instant.js";
import { drawLanes, during, lanesOf, testAt } from "./lanes.js";
import { layersOf } from "./layer.js";
import { legend } from "./legend.js";
import { forgetColours, GUTTER, plotWidth } from "./paint.js";

// Under this share of a GPU, its capacity would flatten the chart.
const SPARSE = 0.15;
// In milliseconds. Browsers limit how often a page may change its address.
const ADDRESS_DELAY = 150;

/** Processes that follow each other on a GPU get different colours. */
function assignHues(run) {
  const users = run.processes.filter((process) => process.peak_bytes > 0);
  for (const [hue, process] of users.entries()) process.hue = hue;
}

export function timelineView(section) {
  const runs = report.runs.filter((run) => run.cards.length > 0);
  let camera;
  let frames = [];
  let isDue = false;
  let addressing;
  const [range, key] = [el("span.dim.range"), el("div")];
  const [stage, panel] = [
    el("div.stage"),
    el("aside.instant", { "aria-live": "polite", "aria-label": "The chosen instant" }),
  ];

  function draw() {
    const tests = lanesOf(camera.run).tests.filter(
      ({ from, to }) => from <= camera.to && (to ?? Infinity) >= camera.from,
    );
    for (const { canvas, cursor, card } of frames) {
      if (card) cursor.style.setProperty("--level", `${drawChart(canvas, card, camera, tests)}px`);
      else drawLanes(canvas, camera.run, camera, tests);
      const share = (camera.at - camera.from) / camera.span;
      cursor.hidden = share < 0 || share > 1;
      cursor.style.left = `${GUTTER + share * plotWidth(canvas)}px`;
      cursor.classList.toggle("faint", Boolean(card) && card !== camera.card);
    }
    const step = camera.span / 1000;
    range.textContent = `${clock(camera.from, step)} to ${clock(camera.to, step)} of ${clock(camera.run.seconds, step)}`;
  }

  const chosenChart = () => frames[camera.card.index + 1].canvas;

  function tell() {
    panel.style.order = 2 * camera.card.index + 1;
    fill(panel, instantView(camera.card, camera.at, Math.min(0.001, camera.span / 1000)));
  }

  function address() {
    const { run, card, from, to, at, fits } = camera;
    const fragment = timelineFragment(run, { card, from, to, at, fit: Number(fits) });
    history.replaceState(null, "", fragment);
  }

  /** Makes an action of a change to the camera. A burst of them is drawn once. */
  const act =
    (change) =>
    (...given) => {
      const { at, card } = camera;
      change(camera, ...given);
      if (at !== camera.at || card !== camera.card) tell();
      // The keys go on with the chart that has the chosen instant.
      if (card !== camera.card && document.activeElement.matches("canvas")) chosenChart().focus();
      clearTimeout(addressing);
      addressing = setTimeout(address, ADDRESS_DELAY);
      if (isDue) return;
      isDue = true;
      requestAnimationFrame(() => {
        isDue = false;
        draw();
      });
    };

  /** With no GPU, the ruler. */
  function frame(card) {
    const label = card
      ? `${card.label} over time. Arrow keys choose an instant.`
      : "Tests over time";
    const access = card
      ? { role: "application", tabindex: "0", onkeydown: (event) => pressKey(event, card, act) }
      : { role: "img" };
    const [canvas, cursor] = [el("canvas", { "aria-label": label, ...access }), el("div.cursor")];
    const element = el("div.frame", canvas, cursor);
    const under = (share) => camera.timeUnder(card, share, plotWidth(canvas));
    listen(canvas, {
      select: act((camera, left, right) => camera.frame(camera.timeAt(left), camera.timeAt(right))),
      zoom: act((camera, factor, share) => camera.zoom(factor, share)),
      pan: act((camera, share) => camera.pan(share)),
      click: act((camera, share, y) => {
        camera.card = card ?? camera.card;
        const test = !card && testAt(camera.run, camera.timeAt(share), y);
        if (test) camera.visit(test.from, test.to ?? camera.run.seconds);
        else camera.choose(card ? under(share) : camera.timeAt(share));
      }),
      describe: (share, y) => {
        const time = card ? under(share) : camera.timeAt(share);
        const test = card
          ? during(lanesOf(camera.run).tests, time)[0]
          : testAt(camera.run, time, y);
        const held = card && `${size(layersOf(card).allocated.totalAt(time))} at `;
        return `${held ?? ""}${clock(time, camera.span / 1000)}${test ? `\n${intervalName(test)}` : ""}`;
      },
    });
    frames.push({ canvas, cursor, card });
    if (!card) return el("div.ruler", element);
    const caption = el(
      "figcaption",
      el("b", card.label),
      ` at most ${size(layersOf(card).allocated.peak)} allocated of ${size(card.total_bytes || null)} · ${card.name}`,
    );
    return el("figure", { style: { order: 2 * card.index } }, caption, element);
  }

  const fitBox = checkbox(
    "Fit to the data",
    false,
    act((camera, fits) => Object.assign(camera, { fits })),
  );
  const failures = button(
    "Next failure",
    act((camera) => camera.stepFailure(1)),
  );
  const picker = choice(
    "Run",
    runs.map((run) => run.label),
    act((_, index) => open(runs[index])),
  );

  function open(run) {
    assignHues(run);
    camera = new Camera(run);
    camera.fits = run.cards.every((card) => highest(card, camera) < SPARSE * card.total_bytes);
    fitBox.control.checked = camera.fits;
    picker.control.selectedIndex = runs.indexOf(run);
    failures.hidden = run.failures.length === 0;
    frames = [];
    stage.dataset.cards = Math.min(run.cards.length, 3);
    fill(stage, frame(), run.cards.map(frame), panel);
    stage.style.gridTemplateRows = `repeat(${run.cards.length + 1}, auto) 1fr`;
    repaint();
  }

  function repaint() {
    forgetColours();
    fill(key, legend(camera.run));
    tell();
    draw();
  }

  const controls = [runs.length > 1 && picker, moveButtons(act), failures, fitBox, range];
  fill(section, el("div.controls", controls), key, stage, keysHelp());
  open(runs.find((run) => run === report.findings[0]?.run) ?? runs[0]);
  let width = stage.clientWidth;
  new ResizeObserver(() => {
    if (width !== stage.clientWidth) requestAnimationFrame(draw);
    width = stage.clientWidth;
  }).observe(stage);
  addEventListener("hashchange", () => clearTimeout(addressing));
  document.addEventListener("theme", repaint);

  return (parameters) => {
    const run = report.runs[parameters.get("run")];
    if (runs.includes(run) && run !== camera.run) open(run);
    const [from, to, at] = ["from", "to", "at"].map((name) =>
      Number.parseFloat(parameters.get(name)),
    );
    camera.card = camera.run.cards[Number(parameters.get("card"))] ?? camera.card;
    const hasStretch = Number.isFinite(from + to);
    if (!hasStretch) camera.busiest();
    else if (parameters.has("peak")) camera.visit(from, to);
    if (Number.isFinite(at)) camera.choose(at);
    // The reader may have moved the view away from the instant before copying the address.
    if (hasStretch && !parameters.has("peak")) camera.frame(from, to);
    if (parameters.has("fit")) camera.fits = parameters.get("fit") === "1";
    fitBox.control.checked = camera.fits;
    repaint();
    return chosenChart();
  };
}
