// What the timeline looks at: a stretch of one run, and an instant on one of its GPUs.

import { lanesOf } from "./lanes.js";
import { fullestTime, layersOf, TICK } from "./layer.js";

const SHORTEST = 1e-6;
const MARGIN_SHARE = 0.1;
// A click this many pixels from a failed allocation means that allocation.
const REACH = 6;

export class Camera {
  /** It starts on the first failed allocation, or else on the highest peak. */
  constructor(run) {
    const peak = (card) => layersOf(card).allocated.peak;
    const fullest = run.cards.reduce((one, other) => (peak(other) > peak(one) ? other : one));
    this.run = run;
    this.card = run.failures[0]?.card ?? fullest;
    this.busiest();
    this.at = run.failures[0]?.at ?? fullestTime(fullest, 0, run.seconds);
  }

  get span() {
    return this.to - this.from;
  }

  timeAt(share) {
    return this.from + share * this.span;
  }

  frame(from, to) {
    const length = Math.max(this.run.seconds, SHORTEST);
    const span = Math.min(length, Math.max(SHORTEST, to - from));
    this.from = Math.min(length - span, Math.max(0, from));
    this.to = this.from + span;
  }

  whole() {
    this.frame(0, Infinity);
  }

  /** Leaves out a long start with no memory, and a long wait after the last test. */
  busiest() {
    const { cards, failures, seconds } = this.run;
    const changes = cards
      .flatMap((card) => {
        const { times } = layersOf(card).allocated;
        return [times[1], times.at(-1), card.failures[0]?.at, card.failures.at(-1)?.at];
      })
      .filter(Number.isFinite);
    const { tests } = lanesOf(this.run);
    const lastTest = tests.reduce((last, { to }) => Math.max(last, to ?? seconds), 0);
    const lastFailure = failures.at(-1)?.at ?? 0;
    const from = Math.min(...changes);
    const to = Math.max(lastFailure, lastTest > from ? lastTest : Math.max(...changes));
    const margin = (to - from) * MARGIN_SHARE;
    if (to > from && to - from < seconds / 2) this.frame(from - margin, to + margin);
    else this.whole();
  }

  /** Keeps the time at that share of the view in place; with none given, the chosen instant. */
  zoom(factor, share) {
    const chosen = (this.at - this.from) / this.span;
    const fixed = share ?? (chosen >= 0 && chosen <= 1 ? chosen : 0.5);
    const [time, span] = [this.timeAt(fixed), Math.max(SHORTEST, this.span * factor)];
    this.frame(time - fixed * span, time + (1 - fixed) * span);
  }

  pan(share) {
    this.frame(this.timeAt(share), this.timeAt(1 + share));
  }

  /** Where thinning has left the time in doubt, takes the nearest instant that is known. */
  choose(time) {
    const { allocated } = layersOf(this.card);
    this.at = Math.min(this.run.seconds, Math.max(0, time));
    if (allocated.isVagueAt(this.at, this.card.resolution_seconds)) {
      const instant = allocated.instantAt(this.at);
      const [before, after] = allocated.times.slice(instant, instant + 2);
      this.at = this.at - before < after - this.at ? before : after;
    }
    if (this.at < this.from || this.at > this.to) this.pan((this.at - this.from) / this.span - 0.5);
  }

  /** The time that a pixel of a GPU's chart shows. */
  timeUnder(card, share, width) {
    const [time, pixel] = [this.timeAt(share), this.span / width];
    const distance = ({ at }) => Math.abs(at - time);
    const near = card.failures.filter((failure) => distance(failure) <= REACH * pixel);
    near.sort((one, other) => distance(one) - distance(other));
    return (
      near[0]?.at ??
      layersOf(card).allocated.peakTime(Math.max(this.from, time - pixel), time + pixel)
    );
  }

  choosePeak() {
    this.choose(fullestTime(this.card, this.from, this.to));
  }

  /** Shows a stretch with a margin on each side, and chooses its peak. */
  visit(from, to) {
    const margin = (to - from) * MARGIN_SHARE;
    this.frame(from - margin, to + margin);
    this.choose(fullestTime(this.card, from, to));
  }

  #next(items, time, direction) {
    if (direction > 0) return items.find((item) => time(item) > this.at + TICK);
    return items.findLast((item) => time(item) < this.at - TICK);
  }

  /** To the next change on the GPU, or the one before. */
  step(direction) {
    const time = this.#next(layersOf(this.card).allocated.times, (time) => time, direction);
    if (time !== undefined) this.choose(time);
  }

  /** On whichever GPU it is. After the last comes the first. */
  stepFailure(direction) {
    const { failures } = this.run;
    const next =
      this.#next(failures, ({ at }) => at, direction) ?? failures.at(direction > 0 ? 0 : -1);
    if (!next) return;
    this.card = next.card;
    this.choose(next.at);
  }

  stepTest(direction) {
    const edge = direction > 0 ? ({ from }) => from : ({ to }) => to ?? Infinity;
    const test = this.#next(lanesOf(this.run).tests, edge, direction);
    if (test) this.visit(test.from, test.to ?? this.run.seconds);
  }
}
