// The single findings that the places and the sums are made of, in a folded table.

import { report } from "./data.js";
import { choice, el, fill, prose, searchBox } from "./dom.js";
import { evidenceView, stackFold, victimsFold } from "./evidence.js";
import { findingLinks } from "./finding-links.js";
import { count } from "./format.js";
import { findingTag, messageLink } from "./links.js";
import { Listing } from "./listing.js";
import { frameView, siteOf } from "./stack.js";

function findingDetails(finding) {
  const { stack, details, fix, place, cause, href } = finding;
  const site = siteOf(stack);
  return [
    place && el("p", "Part of: ", messageLink(place)),
    cause && el("p", "Caused by: ", messageLink(cause)),
    site && el("div", "at ", frameView(site)),
    details.map((line) => el("p", prose(line))),
    fix && el("p.fix", el("b", "Fix: "), prose(fix)),
    evidenceView(finding),
    victimsFold(finding, finding.victims),
    stackFold(finding),
    findingLinks([finding]),
    el("p.links", el("a", { href }, "A link to this finding")),
  ];
}

export function findingsView(section) {
  const state = {};
  const cells = (finding, opener) => [
    el("td.text.kind", findingTag(finding)),
    el("td.text", opener(prose(finding.message))),
  ];
  const headings = [el("th.text.kind", "Kind"), el("th.text", "Finding")];
  const listing = new Listing("finding", headings, cells, findingDetails);
  function set(change) {
    const { matches, reason } = Object.assign(state, change);
    const words = ({ kind, message, details }) => `${kind} ${message} ${details.join(" ")}`;
    const isWanted = (finding) =>
      (!reason || finding.reason === reason) && (!matches || matches(words(finding)));
    listing.show(report.findings.filter(isWanted));
  }
  const reasons = [...new Set(report.findings.map(({ reason }) => reason))];
  const search = searchBox("Search findings", (matches) => set({ matches }));
  const picker = choice("Reason", ["All", ...reasons], (at) => set({ reason: reasons[at - 1] }));
  const fold = el(
    "details",
    el("summary.dim", `${count(report.findings.length, "single finding")} behind all of the above`),
    el("div.controls", search, reasons.length > 1 && picker),
    listing.element,
  );
  fill(section, report.findings.length > 0 && fold);
  set({});

  return (number) => {
    const finding = report.findings[number - 1];
    if (finding && !listing.has(finding)) {
      search.value = "";
      picker.control.selectedIndex = 0;
      set({ matches: undefined, reason: undefined });
    }
    return finding && listing.reveal(finding);
  };
}
