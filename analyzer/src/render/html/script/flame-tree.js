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
      : { label: fixture ? `the fixture ${fixture}` : "no one test" };
    const owners = [!fails && { label: "listed, not failing" }, whose];
    return { bytes: finding.bytes, stack: finding.stack, owners, finding, process };
  });
}

/** Which line made PyTorch's cache grow says little, so its tensors stand for its segments. */
function siteSamples(figure) {
  return allProcesses.flatMap((process) => {
    const owners = [{ key: process, label: processName(process), process }];
    const sites = process.sites.filter((site) => ["allocation", "tensor"].includes(site.layer));
    return sites.map((site) => ({ bytes: site[figure], stack: site.stack, owners, process }));
  });
}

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
    about: "What each process held at its own peak. PyTorch's tensors stand for its cache.",
    samples: () => siteSamples("bytes_at_peak"),
  },
  {
    name: "held",
    title: "Held at the end",
    about: "What each process held at its last record. PyTorch's tensors stand for its cache.",
    samples: () => siteSamples("held_bytes"),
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
          label: part.place.replace(/^(.*:\d+) in (.*)$/, "$2 ($1)"),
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
    const root = new FlameNode({ label: "all" }, undefined, isFolded);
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
