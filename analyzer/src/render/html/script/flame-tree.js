// What each flame graph counts, as a tree of stacks.

import { allProcesses, report } from "./data.js";
import { intervalName, processName } from "./format.js";
import { folded, framesOf, librariesOf } from "./stack.js";

// A sample is some bytes, the stack that allocated them, and whose they are.

function leakSamples() {
  const leaks = report.findings.filter((finding) => ["leak", "orphan"].includes(finding.kind));
  return leaks.map((finding) => {
    const { test, fixture, process, fails } = finding;
    const whose = test
      ? { key: test, label: intervalName(test.interval), test }
      : { label: fixture ? `the fixture ${fixture}` : "outside any test" };
    const owners = [!fails && { label: "does not fail the run" }, whose];
    return { bytes: finding.bytes, stack: finding.stack, owners, finding, process };
  });
}

function processSample(process, bytes, stack) {
  return {
    bytes,
    stack,
    owners: [{ key: process, label: processName(process), process }],
    process,
  };
}

/** Which line made PyTorch's cache grow says little, so its tensors stand for its segments. */
function siteSamples(process, figure) {
  const sites = process.sites.filter((site) => ["allocation", "tensor"].includes(site.layer));
  return sites.map((site) => processSample(process, site[figure], site.stack));
}

/** A process's lines have the figures of its last record, which may come after it has freed all. */
function finalSamples(process) {
  const { run, final_seconds: end } = process;
  if (end === null) return siteSamples(process, "held_bytes");
  return run.cards
    .flatMap((card) => card.holdings)
    .filter((it) => it.process === process && !it.is_segment && (it.to ?? Infinity) > end)
    .map(({ bytes, origin }) => processSample(process, bytes, run.origins[origin]));
}

const TENSORS = "For PyTorch, the graph counts the tensors and not the idle cache.";

export const GRAPHS = [
  {
    name: "leaked",
    title: "Leaked",
    about: "What each test or fixture left, by the stack that allocated it.",
    samples: leakSamples,
  },
  {
    name: "peak",
    title: "At the peak",
    total: "the sum of these peaks",
    about: `What each process held at its own peak. The peaks can be at different times, so their sum can be more than a GPU holds. ${TENSORS}`,
    samples: () => allProcesses.flatMap((process) => siteSamples(process, "bytes_at_peak")),
  },
  {
    name: "held",
    title: "Held at the end",
    about: `What processes still held when the tests, or the command, were done. ${TENSORS}`,
    samples: () => allProcesses.filter((process) => process.has_lasted).flatMap(finalSamples),
  },
];

/** A box names its function first, since a narrow one shows only the start. */
function stepsOf(stack, isFolded) {
  const shown = folded(stack);
  const parts = isFolded ? shown : framesOf(stack);
  const step = (part) =>
    Array.isArray(part)
      ? { label: `[${librariesOf(part)}]`, style: "library" }
      : {
          label: part.label.replace(/^(.*:\d+) in (.*)$/, "$2 ($1)"),
          frame: part,
          style: shown.includes(part) ? "own" : "library",
        };
  return parts.map(step).reverse();
}

/** A node's children are made when they are first asked for, since most are too narrow to draw. */
export class FlameNode {
  #children;
  bytes = 0;
  samples = [];

  constructor(step, parent, isFolded) {
    Object.assign(this, { style: "owner", ...step, parent, isFolded });
    this.depth = parent ? parent.depth + 1 : 0;
  }

  static of(graph, isFolded) {
    const root = new FlameNode({ label: graph.total ?? "all" }, undefined, isFolded);
    for (const sample of graph.samples()) {
      if (sample.bytes > 0) root.#add({ ...sample, owners: sample.owners.filter((step) => step) });
    }
    return root;
  }

  #add(sample) {
    this.bytes += sample.bytes;
    this.samples.push(sample);
  }

  #nextStep(sample) {
    const below = this.depth - sample.owners.length;
    if (below < 0) return sample.owners[this.depth];
    sample.steps ??= stepsOf(sample.stack, this.isFolded);
    return sample.steps[below];
  }

  /** The largest first. */
  get children() {
    if (!this.#children) {
      const byKey = new Map();
      for (const sample of this.samples) {
        const step = this.#nextStep(sample);
        if (!step) continue;
        const key = step.key ?? step.label;
        if (!byKey.has(key)) byKey.set(key, new FlameNode(step, this, this.isFolded));
        byKey.get(key).#add(sample);
      }
      this.#children = [...byKey.values()].sort((one, other) => other.bytes - one.bytes);
    }
    return this.#children;
  }

  /** From the root down to this node. */
  get path() {
    return [...(this.parent?.path ?? []), this];
  }
}
