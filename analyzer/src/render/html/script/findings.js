// Adds links, stacks and tables to the findings that the page opens with, and lists all the others.

import { budgetView } from "./budget.js";
import { report } from "./data.js";
import { disclosure, el, fill, joined, searchBox } from "./dom.js";
import { engineLink } from "./engines.js";
import { count } from "./format.js";
import {
  findingTag,
  flameLink,
  intervalLink,
  processLink,
  stretchLink,
  timelineLink,
} from "./links.js";
import { Listing } from "./listing.js";
import { holdersView, poolView, victimsView } from "./oom.js";
import { framesOf, frameView, siteOf, stackView } from "./stack.js";

function findingLinks({ run, card, test, process, oom, kind, bytes, victims }) {
  const stretch = test?.interval ?? process;
  const to = stretch?.to && Math.max(stretch.to, victims.at(-1)?.seconds ?? 0);
  const when = oom
    ? timelineLink(run, { card, at: oom.seconds })
    : stretch && stretchLink(run, { from: stretch.from, to }, card);
  const isLeak = (kind === "leak" || kind === "orphan") && bytes > 0;
  return [
    card && when,
    isLeak && flameLink(test ? { test: test.number } : {}),
    test && intervalLink(test.interval),
    process && processLink(process),
    process && engineLink(process),
    report.runs.length > 1 && run.label,
  ];
}

function findingExtras(finding) {
  const { oom, stack, victims, full_pool: pool } = finding;
  const victimCount = pool?.failed_tests.length ?? victims.length;
  return [
    oom && el("div.pair", holdersView(finding), oom.budget && budgetView(oom.budget)),
    pool && poolView(pool),
    victimCount > 0 && disclosure(count(victimCount, "victim"), () => victimsView(finding)),
    framesOf(stack).length > 0 && disclosure("Stack", () => stackView(stack)),
    el("p.links", joined(findingLinks(finding), " · ")),
  ];
}

function findingDetails(finding) {
  const site = siteOf(finding.stack);
  return [
    finding.details.map((line) => el("p", line)),
    site && el("div", "at ", frameView(site)),
    finding.fix && el("p.fix", el("b", "Fix: "), finding.fix),
    findingExtras(finding),
    el("p.links", el("a", { href: `#finding-${finding.number}` }, "A link to this finding")),
  ];
}

export function findingsView(section) {
  // They have the ids of rows that are listed here.
  for (const element of document.querySelectorAll(".unscripted")) element.remove();
  const cardFor = (finding) => document.querySelector(`article#finding-${finding?.number}`);
  const cards = new Set(
    [...document.querySelectorAll("article")].map(
      ({ id }) => report.findings[id.split("-")[1] - 1],
    ),
  );
  for (const finding of cards) cardFor(finding).append(el("div", findingExtras(finding)));

  const others = report.findings.filter((finding) => !cards.has(finding));
  const cells = (finding, opener) => [
    el("td.text.kind", findingTag(finding)),
    el("td.text", opener(finding.message)),
  ];
  const listing = new Listing(
    "finding",
    [el("th.text.kind", "Kind"), el("th.text", "Finding")],
    cells,
    findingDetails,
  );
  const words = ({ kind, message, details }) => `${kind} ${message} ${details.join(" ")}`;
  const search = searchBox("Search findings", (matches) =>
    listing.show(others.filter((finding) => !matches || matches(words(finding)))),
  );
  const kinds = [...Map.groupBy(others, ({ kind, fails }) => (fails ? `failing ${kind}` : kind))];
  const tally = kinds
    .map(([kind, { length }]) => `${length.toLocaleString("en")} ${kind}`)
    .join(", ");
  const summary = el(
    "summary",
    `${count(others.length, cards.size > 0 ? "more finding" : "finding")}: ${tally}`,
  );
  listing.show(others);
  fill(
    section,
    others.length > 0 && el("details", summary, el("div.controls", search), listing.element),
  );

  return (number) => {
    const finding = report.findings[number - 1];
    if (!finding || cards.has(finding)) return cardFor(finding);
    if (!listing.has(finding)) {
      search.value = "";
      listing.show(others);
    }
    return listing.reveal(finding);
  };
}
