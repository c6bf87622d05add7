// Series of steps that are stacked on each other, such as one for each process.

// Times are whole nanoseconds, which seconds hold only nearly.
export const TICK = 5e-10;

export class Layer {
  /** Each series is as data.rs packs it: differences of nanoseconds and of bytes, in turn. */
  constructor(packedSeries) {
    const length = packedSeries.reduce((sum, packed) => sum + packed.length / 2, 0);
    const [nanos, series, steps] = [0, 0, 0].map(() => new Float64Array(length));
    const order = [];
    for (const [index, packed] of packedSeries.entries()) {
      for (let at = 0; at < packed.length; at += 2) {
        const change = order.length;
        nanos[change] = packed[at] + (at > 0 ? nanos[change - 1] : 0);
        series[change] = index;
        steps[change] = packed[at + 1];
        order.push(change);
      }
    }
    if (packedSeries.length > 1) order.sort((one, other) => nanos[one] - nanos[other]);
    // Instant 0 is the empty state before the run. `ends` counts the changes up to each instant.
    const [times, totals, ends] = [[-Infinity], [0], [0]];
    let [total, peak] = [0, 0];
    for (let done = 1; done <= length; done++) {
      const change = order[done - 1];
      total += steps[change];
      if (done < length && nanos[order[done]] === nanos[change]) continue;
      times.push(nanos[change] / 1e9);
      totals.push(total);
      ends.push(done);
      peak = Math.max(peak, total);
    }
    Object.assign(this, { order, series, steps, times, totals, ends, peak });
  }

  /** The last instant at or before the time. */
  instantAt(time) {
    let [low, high] = [0, this.times.length];
    while (high - low > 1) {
      const middle = (low + high) >> 1;
      if (this.times[middle] <= time + TICK) low = middle;
      else high = middle;
    }
    return low;
  }

  totalAt(time) {
    return this.totals[this.instantAt(time)];
  }

  /** The first of the highest instants that hold at some time in the stretch. */
  peakWithin(from, to) {
    let best = this.instantAt(from);
    for (let next = best + 1; this.times[next] <= to + TICK; next++) {
      if (this.totals[next] > this.totals[best]) best = next;
    }
    return best;
  }

  /** When that peak begins, but no earlier than the stretch. */
  peakTime(from, to) {
    return Math.max(from, this.times[this.peakWithin(from, to)]);
  }

  /** Each pixel shows its highest instant, so no peak is too short to be drawn. */
  columns(from, to, width) {
    const [columns, step] = [[], (to - from) / width];
    for (let x = 0; x < width; x++) {
      const instant = this.peakWithin(from + x * step, from + (x + 1) * step);
      if (columns.at(-1)?.instant === instant) columns.at(-1).width++;
      else columns.push({ instant, x, width: 1 });
    }
    return columns;
  }

  /** Gives a function from instants, in rising order, to the series that hold something then. */
  walk() {
    const held = new Map();
    let done = 0;
    return (instant) => {
      for (; done < this.ends[instant]; done++) {
        const series = this.series[this.order[done]];
        held.set(series, (held.get(series) ?? 0) + this.steps[this.order[done]]);
        if (held.get(series) === 0) held.delete(series);
      }
      return [...held].sort(([one], [other]) => one - other);
    };
  }

  /** Bytes by series. */
  heldAt(time) {
    return new Map(this.walk()(this.instantAt(time)));
  }

  /** Whether thinning may have dropped a change between the last kept instant and the time. */
  isVagueAt(time, resolution) {
    const instant = this.instantAt(time);
    return time > this.times[instant] + TICK && this.times[instant + 1] - time < resolution;
  }
}

export function layersOf(card) {
  const stacked = (figure) => new Layer(card.series.map((series) => series[figure]));
  card.layers ??= {
    allocated: stacked("allocated"),
    cached: stacked("cached"),
    tensors: stacked("tensors"),
    reserved: stacked("reserved"),
    used: new Layer([card.used]),
    untraced: card.untraced.map((steps) => new Layer([steps])),
  };
  return card.layers;
}

/** When the most was allocated in the stretch. While that lasted, when PyTorch's tensors took the most. */
export function fullestTime(card, from, to) {
  const { allocated, tensors } = layersOf(card);
  const next = allocated.times[allocated.peakWithin(from, to) + 1] ?? Infinity;
  return tensors.peakTime(allocated.peakTime(from, to), Math.min(to, next - 2 * TICK));
}
