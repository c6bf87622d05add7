// What a mouse, a finger and a wheel do on a chart.

import { el } from "../dom.js";
import { GUTTER, plotWidth } from "./paint.js";

// A press that moves less than this is a click.
const SLOP = 5;

/** The actions are given places as shares of the plot's width. `canvas` has a frame of its own. */
export function listen(canvas, { click, select, zoom, pan, describe }) {
  const [band, tip] = [el("div.band", { hidden: true }), el("div.tip", { hidden: true })];
  canvas.after(band, tip);
  const share = (event) => Math.min(1, Math.max(0, (event.offsetX - GUTTER) / plotWidth(canvas)));
  let start;
  const isDragging = (event) =>
    start !== undefined && Math.abs(share(event) - start) * plotWidth(canvas) > SLOP;
  const span = (event) => [start, share(event)].sort((one, other) => one - other);
  const rest = () => {
    start = undefined;
    band.hidden = tip.hidden = true;
  };
  canvas.addEventListener("pointerdown", (event) => {
    if (event.button !== 0) return;
    start = share(event);
    canvas.setPointerCapture(event.pointerId);
  });
  canvas.addEventListener("pointermove", (event) => {
    band.hidden = !isDragging(event);
    if (!band.hidden) {
      const [left, right] = span(event).map((edge) => edge * plotWidth(canvas));
      Object.assign(band.style, { left: `${GUTTER + left}px`, width: `${right - left}px` });
    }
    tip.textContent = describe(share(event), event.offsetY);
    tip.hidden = !band.hidden;
    const room = canvas.clientWidth - tip.offsetWidth;
    const left = Math.max(0, Math.min(room, event.offsetX + 12));
    Object.assign(tip.style, { left: `${left}px`, top: `${event.offsetY + 18}px` });
  });
  canvas.addEventListener("pointerup", (event) => {
    if (isDragging(event)) select(...span(event));
    else if (start !== undefined) click(share(event), event.offsetY);
    rest();
  });
  canvas.addEventListener("pointercancel", rest);
  canvas.addEventListener("pointerleave", rest);
  // A plain turn of the wheel scrolls the page. A pinch on a touchpad comes with Ctrl.
  const turn = (event) => {
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (event.ctrlKey || event.metaKey)
      zoom(Math.exp(Math.max(-50, Math.min(50, event.deltaY)) / 100), share(event));
    else if (event.shiftKey || Math.abs(sideways) > Math.abs(event.deltaY))
      pan(sideways / plotWidth(canvas));
    else return;
    event.preventDefault();
  };
  canvas.addEventListener("wheel", turn, { passive: false });
}
