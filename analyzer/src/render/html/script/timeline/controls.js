// The timeline's buttons and keys. `move` takes a change to the camera, and gives a handler.

import { button, disclosure, el, table } from "../dom.js";

// The second key of a row goes forward, and the others back.
const KEYS = [
  [
    ["ArrowLeft", "ArrowRight"],
    "← →",
    "the change before or after",
    (camera, way) => camera.step(way),
  ],
  [["a", "d"], "A D", "move the view", (camera, way) => camera.pan(way / 4)],
  [["+", "-", "="], "+ −", "zoom in or out", (camera, way) => camera.zoom(2 ** way)],
  [["[", "]"], "[ ]", "the test before or after", (camera, way) => camera.stepTest(way)],
  [
    ["F", "f"],
    "Shift+F F",
    "the failed allocation before or after, on any GPU",
    (camera, way) => camera.stepFailure(way),
  ],
  [["p"], "P", "the peak in view", (camera) => camera.choosePeak()],
  [["0"], "0", "the whole run", (camera) => camera.whole()],
];

export function pressKey(event, card, move) {
  const [keys, , , change] = KEYS.find(([keys]) => keys.includes(event.key)) ?? [];
  if (!keys || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  move((camera) => change(Object.assign(camera, { card }), keys[1] === event.key ? 1 : -1))();
}

export function keysHelp() {
  const rows = KEYS.map(([, shown, what]) => [el("kbd", shown), what]);
  const hint = "Drag, or Ctrl and the wheel, to zoom. Click to choose an instant. Keys…";
  return el(
    "div.dim.help",
    disclosure(hint, () => table(["<On a chart", "<For"], rows)),
  );
}

export function moveButtons(move) {
  const moves = [
    ["+", (camera) => camera.zoom(0.5), "Zoom in"],
    ["−", (camera) => camera.zoom(2), "Zoom out"],
    ["←", (camera) => camera.pan(-0.5), "Earlier"],
    ["→", (camera) => camera.pan(0.5), "Later"],
    ["Whole run", (camera) => camera.whole()],
    ["Peak", (camera) => camera.choosePeak()],
  ];
  return el(
    "span.group",
    moves.map(([text, change, title]) => button(text, move(change), title)),
  );
}
