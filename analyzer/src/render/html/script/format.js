// Figures and names in words, as the terminal's report has them.

const UNITS = ["KiB", "MiB", "GiB", "TiB"];

/** The largest unit that the size fills, as its bytes and its name. */
export function unitOf(bytes) {
  const index = UNITS.findLastIndex((_, power) => Math.abs(bytes) >= 1024 ** (power + 1));
  return [1024 ** (index + 1), UNITS[index] ?? "B"];
}

export function size(bytes) {
  if (bytes === null || bytes === undefined) return "–";
  const [scale, unit] = unitOf(bytes);
  return `${(bytes / scale).toFixed(scale === 1 ? 0 : 2)} ${unit}`;
}

/** A time on a run's clock, with enough digits to tell it from one that is `step` away. */
export function clock(seconds, step = 0.001) {
  const digits = Math.min(9, Math.max(0, Math.ceil(-Math.log10(step) - 1e-6)));
  const rounded = Number(seconds.toFixed(digits));
  if (rounded < 60) return `${rounded.toFixed(digits)} s`;
  const rest = (rounded % 60).toFixed(digits).padStart(digits ? digits + 3 : 2, "0");
  const minutes = Math.floor(rounded / 60);
  if (minutes < 60) return `${minutes}:${rest}`;
  return `${Math.floor(minutes / 60)}:${String(minutes % 60).padStart(2, "0")}:${rest}`;
}

export function duration(seconds) {
  if (seconds < 0.001) return `${(seconds * 1e6).toFixed(0)} µs`;
  if (seconds < 1) return `${(seconds * 1e3).toFixed(seconds < 0.01 ? 1 : 0)} ms`;
  return seconds < 600 ? `${seconds.toFixed(2)} s` : `${(seconds / 60).toFixed(1)} min`;
}

export function count(number, noun) {
  const ending = /[sx]$/.test(noun) ? "es" : "s";
  return `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : ending}`;
}

export function sumOf(items) {
  return items.reduce((sum, { bytes }) => sum + bytes, 0);
}

export function percent(part, whole) {
  return `${(100 * part) / (whole || 1)}%`;
}

export function processName(process) {
  return `pid ${process.pid} (${process.name})`;
}

export function intervalName({ kind, name, attempt }) {
  if (kind === "fixture") return `the fixture ${name}`;
  return attempt > 1 ? `${name} (attempt ${attempt})` : name;
}
