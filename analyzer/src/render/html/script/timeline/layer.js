// Series of steps that are stacked on each other, such as one for each process.

// Times are whole nanoseconds, which seconds hold only nearly.
export const TICK = 5e-10;

export class Layer {
  /** Each series is as data.rs packs it: differences of nanoseconds and of bytes, in turn. */
  constructor(packedSeries) {
    const changes = [];
    for (const [series, packed] of packedSeries.entries()) {
      let nanos = 0;
      for (let index = 0; index < packed.length; index += 2) {
        nanos += packed[index];
        changes.push({ nanos, series, step: packed[index + 1] });
      }
    }
    changes.sort((one, other) => one.nanos - other.nanos);
    // Instant 0 is the empty state before the run. `ends` counts the changes up to each instant.
    Object.assign(this, { changes, times: [-Infinity], totals: [0], ends: [0], peak: 0 });
    let total = 0;
    for (const [index, { nanos, step }] of changes.entries()) {
      total += step;
      if (changes[index + 1]?.nanos === nanos) continue;
      this.times.push(nanos / 1e9);
      this.totals.push(total);
      this.ends.push(index + 1);
      this.peak = Math.max(this.peak, total);
    }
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
        const { series, step } = this.changes[done];
        held.set(series, (held.get(series) ?? 0) + step);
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
    used: new Layer([card.used]),
  };
  return card.layers;
}
