// Each engine's breakdown and budget.

import { budgetView } from "./budget.js";
import { cardOf, processWithPid, report } from "./data.js";
import { el, fill, joined, prose } from "./dom.js";
import { processName, size } from "./format.js";
import { findingList, processLink, stretchLink } from "./links.js";
import { Listing } from "./listing.js";
import { sharesTable } from "./shares.js";

function whereIs({ engine }) {
  const run = report.runs[engine.run];
  return { run, card: cardOf(run, engine.device), process: processWithPid(run, engine.pid) };
}

export function engineLink(process) {
  const own = report.engines.find((item) => whereIs(item).process === process);
  return own && el("a", { href: `#engine-${own.number}` }, "The engine's breakdown");
}

function engineDetails(item) {
  const { engine, parts } = item;
  const { run, card, process } = whereIs(item);
  const shares = parts.map(([text, bytes], index) => ({
    text,
    bytes,
    style: index === parts.length - 1 ? "free" : "",
  }));
  const serious = process?.findings.filter(({ tone }) => tone) ?? [];
  return [
    process &&
      el("p.links", joined([stretchLink(run, process, card), processLink(process)], " · ")),
    findingList(serious.flatMap((finding) => [finding, finding.cause ?? finding])),
    el("p.fix", prose(engine.budget.advice)),
    el(
      "div.pair",
      sharesTable("Part, each at its own peak", shares, engine.total_bytes),
      budgetView(engine.budget, item.is_crowded_out),
    ),
  ];
}

export function enginesView(section) {
  const cells = (item, opener) => {
    const { engine, title } = item;
    const name = `${title}: ${processName(engine)} on ${whereIs(item).card?.label}`;
    return [
      el(
        "td.text",
        opener(name),
        engine.started_by && el("div.dim.under", "started by ", prose(engine.started_by)),
      ),
      el("td.size.wide", size(engine.breakdown.weights_bytes)),
      el("td.size", size(engine.breakdown.kv_bytes)),
      el("td.size", size(engine.breakdown.least_headroom_bytes)),
    ];
  };
  const headings = [
    el("th.text", "Engine"),
    el("th.size.wide", "Weights"),
    el("th.size", "KV cache"),
    el("th.size", "Least free"),
  ];
  const listing = new Listing("engine", headings, cells, engineDetails);
  const help = el(
    "p.dim.help",
    el("b", "Least free"),
    " is the least memory that its GPU had free while the engine lived.",
  );
  fill(section, help, listing.element);
  listing.show(report.engines);
  listing.reveal(report.engines.find(({ engine }) => !engine.budget.fits) ?? report.engines[0]);
  return (number) => report.engines[number - 1] && listing.reveal(report.engines[number - 1]);
}
