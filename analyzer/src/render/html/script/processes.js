// The process tree, with each process's lifetime and what it held.

import { allProcesses, report } from "./data.js";
import { checkbox, el, fill, searchBox, tag } from "./dom.js";
import { count, percent, processName, size } from "./format.js";
import { intervalLink, kindTags } from "./links.js";
import { Listing } from "./listing.js";
import { lifetimeText, processDetails } from "./process-details.js";

const DEEPEST_INDENT = 8;

/** Each process after its parent, with its depth. */
function inTreeOrder() {
  const children = Map.groupBy(allProcesses, (process) => process.parent);
  const [order, pending] = [[], (children.get(undefined) ?? []).toReversed()];
  while (pending.length > 0) {
    const process = pending.pop();
    process.depth = process.parent ? process.parent.depth + 1 : 0;
    order.push(process);
    for (const child of children.get(process)?.toReversed() ?? []) pending.push(child);
  }
  return order;
}

/** Those that used the GPU or ran a test, and their ancestors. */
function ofNote() {
  const runners = new Map(
    report.runs.map((run) => [run, new Set(run.intervals.map(({ pid }) => pid))]),
  );
  const noted = new Set();
  for (const process of allProcesses) {
    const { devices, sites, findings, run, pid } = process;
    if (![devices, sites, findings].some((list) => list.length > 0) && !runners.get(run).has(pid))
      continue;
    for (let next = process; next && !noted.has(next); next = next.parent) noted.add(next);
  }
  return noted;
}

function processCells(process, opener) {
  const { from, to, run, findings } = process;
  const style = {
    left: percent(from, run.seconds),
    width: percent((to ?? run.seconds) - from, run.seconds),
  };
  const [text, held] = [lifetimeText(process), process.final_bytes];
  const name = [
    opener(processName(process)),
    kindTags(findings),
    to === null && tag("no end seen"),
    !process.parent && report.runs.length > 1 && el("div.dim.under", run.label),
    process.started_by && el("div.dim.under", "started by ", intervalLink(process.started_by)),
  ];
  const indent = { marginLeft: `calc(var(--indent) * ${Math.min(process.depth, DEEPEST_INDENT)})` };
  return [
    el("td.text", el(`div.${process.parent ? "child" : ""}`, { style: indent }, name)),
    el(`td.size.wide.${process.peak_bytes ? "" : "dim"}`, size(process.peak_bytes)),
    el(`td.size.${held ? "" : "dim"}`, size(held)),
    el(
      "td.life",
      el(
        "div.track",
        { role: "img", title: text, "aria-label": text },
        el(`i.${to === null ? "open" : ""}`, { style }),
      ),
    ),
  ];
}

export function processesView(section) {
  const [tree, noted] = [inTreeOrder(), ofNote()];
  const state = { all: noted.size === 0 };
  const headings = [
    el("th.text", "Process"),
    el("th.size.wide", "Peak"),
    el("th.size", "At the end"),
    el("th.life", "Lifetime"),
  ];
  const listing = new Listing("process", headings, processCells, processDetails);
  function set(change) {
    const { all, matches } = Object.assign(state, change);
    const words = (process) => `${processName(process)} ${process.started_by?.name ?? ""}`;
    listing.show(
      tree.filter((process) => (matches ? matches(words(process)) : all || noted.has(process))),
    );
  }
  const others = `${count(tree.length - noted.size, "process")} that used no GPU and ran no test`;
  const allBox = checkbox(`Show ${others}`, state.all, (all) => set({ all }));
  const search = searchBox("Search processes", (matches) => set({ matches }));
  const help = el(
    "p.dim.help",
    el(
      "span.wide",
      el("b", "Peak"),
      " is the most that a process held at once, on all GPUs together. ",
    ),
    el("b", "At the end"),
    " is what a process still held when the tests, or the command, were done.",
  );
  const controls = el("div.controls", search, tree.length > noted.size && allBox);
  fill(section, controls, help, listing.element);
  set({});

  return (number) => {
    const process = allProcesses[number - 1];
    if (process && !listing.has(process)) {
      search.value = "";
      allBox.control.checked = true;
      set({ matches: undefined, all: true });
    }
    return process && listing.has(process) && listing.reveal(process);
  };
}
