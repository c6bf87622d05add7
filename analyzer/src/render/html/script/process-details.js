// What opens under a process: its GPUs, the lines that allocated, and its other calls.

import { cardOf } from "./data.js";
import { disclosure, el, joined, table } from "./dom.js";
import { clock, count, processName, size } from "./format.js";
import { findingList, flameLink, stretchLink } from "./links.js";
import { siteView } from "./stack.js";

const LISTED_ROWS = 20;
const LAYERS = {
  allocation: "",
  segment: "PyTorch's cache",
  tensor: "tensors, within that cache",
  pinned: "pinned",
};

export function lifetimeText({ from, to }) {
  return `from ${clock(from)} ${to === null ? "and not known to have ended" : `to ${clock(to)}`}`;
}

function cappedTable(headings, items, total, row) {
  const more = total - Math.min(items.length, LISTED_ROWS);
  return [
    table(headings, items.slice(0, LISTED_ROWS).map(row)),
    more > 0 && el("p.dim", `and ${more} more in the JSON report`),
  ];
}

export function processDetails(process) {
  const { run, devices, sites, calls, fragments, ancestors } = process;
  const on = (uuid) => cardOf(run, uuid)?.label ?? "host";
  const line = ancestors.map((ancestor) => processName(ancestor)).join(" < ");
  const apart = [
    process.pinned_host_bytes > 0 && `${size(process.pinned_host_bytes)} pinned on the host`,
    process.imported_bytes > 0 && `${size(process.imported_bytes)} of other processes' memory open`,
  ];
  const links = devices.length > 0 && [
    stretchLink(run, process, cardOf(run, devices[0].device)),
    flameLink({ of: "peak", process: process.number }),
  ];
  const cardRow = (use) => [
    on(use.device),
    ...[use.held_bytes, use.peak_bytes, use.cached_bytes, use.overhead_bytes].map(size),
    ...[use.pytorch_peak?.allocated_bytes, use.pytorch_peak?.reserved_bytes].map(size),
  ];
  const siteRow = (site) => [
    siteView(site.stack),
    joined([on(site.device), LAYERS[site.layer]]),
    size(site.held_bytes),
    size(site.bytes_at_peak),
    `${site.held_allocations} of ${site.total_allocations}`,
  ];
  const callRow = (call) => [siteView(call.stack), call.what, call.test, String(call.count)];
  const fragmentRow = (fragment) => [
    siteView(fragment.stack),
    on(fragment.device),
    ...[fragment.segment_bytes, fragment.unused_bytes].map(size),
  ];
  return [
    links && el("p.links", joined(links, " · ")),
    el("p", `On ${process.host}, ${lifetimeText(process)}. `, line && `Started under ${line}.`),
    !process.has_lasted &&
      process.held_bytes > 0 &&
      el("p", `It ended before the run did, and the GPU got its ${size(process.held_bytes)} back.`),
    apart.some((text) => text) && el("p", "It also had ", joined(apart, " and "), "."),
    findingList(process.findings.filter(({ tone }) => tone)),
    devices.length > 0 &&
      table(
        [
          "<GPU",
          "Last held",
          "Peak",
          "Idle in pools",
          "Driver overhead",
          "PyTorch peak allocated",
          "Peak reserved",
        ],
        devices.map(cardRow),
      ),
    sites.length > 0 &&
      cappedTable(
        ["<Line", "<On", "Last held", "At its peak", "Allocations not freed"],
        sites,
        process.site_count,
        siteRow,
      ),
    fragments.length > 0 &&
      table(
        ["<A small tensor that pins a segment", "<On", "Segment", "Unused"],
        fragments.map(fragmentRow),
      ),
    calls.length > 0 &&
      disclosure(`Other calls to the driver, from ${count(process.call_count, "line")}`, () =>
        cappedTable(["<Line", "<Call", "<During", "Times"], calls, process.call_count, callRow),
      ),
  ];
}
