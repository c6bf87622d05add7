// The fragments by which views point at each other. main.js follows them.

import { testNamed } from "./data.js";
import { el, prose, tag } from "./dom.js";
import { intervalName, processName } from "./format.js";

const LISTED_FINDINGS = 20;

/** A narrow page may break a long id after a folder or a file. */
export function breakable(interval) {
  const parts = intervalName(interval).split(/(?<=::|\/)/);
  return parts.map((part, index) => [index > 0 && el("wbr"), part]);
}

export function intervalLink(interval) {
  const name = breakable(interval);
  return interval.test ? el("a", { href: `#test-${interval.test.number}` }, name) : name;
}

/** A test that the report only names. */
export function testLink(run, name) {
  const test = testNamed(run, name);
  return test ? intervalLink(test.interval) : name;
}

export function processLink(process) {
  return el("a", { href: `#process-${process.number}` }, processName(process));
}

export function findingTag(finding) {
  return tag(finding.kind, finding.tone);
}

/** One for each kind among the serious findings. */
export function kindTags(findings) {
  const serious = findings.filter((finding) => finding.tone);
  return [...new Map(serious.map((finding) => [finding.kind, finding])).values()].map(findingTag);
}

/** To a place or a finding. */
export function messageLink({ href, message }) {
  return el("a", { href }, prose(message));
}

/** The findings that are one place have one line, which is the place's. */
export function findingList(findings, most = LISTED_FINDINGS) {
  const subjects = [...new Set(findings.map((finding) => finding.place ?? finding))];
  const line = (subject) => el("li", findingTag(subject), " ", messageLink(subject));
  const more = subjects.length > most && el("li.dim", `and ${subjects.length - most} more`);
  return subjects.length > 0 && el("ul.findings", subjects.slice(0, most).map(line), more);
}

/** `at` is the chosen instant, and `from` and `to` bound the view. */
export function timelineFragment(run, { card, ...times }) {
  const given = Object.entries(times).filter(([, time]) => time !== undefined);
  const exact = given.map(([name, time]) => [name, Number(time.toFixed(9))]);
  const state = [["run", run.index], ["card", card?.index ?? 0], ...exact];
  return `#timeline?${new URLSearchParams(state)}`;
}

/** None on a page with no timeline. */
export function timelineLink(run, state) {
  const href = timelineFragment(run, state);
  return document.getElementById("timeline") && el("a", { href }, "On the timeline");
}

/** Shows a stretch with a margin, and chooses `at` or else its peak. */
export function stretchLink(run, { from, to, at }, card) {
  return timelineLink(run, { card, from, to: to ?? run.seconds, at, peak: 1 });
}

export function flameLink(parameters) {
  const href = `#flame?${new URLSearchParams(parameters)}`;
  return document.getElementById("flame") && el("a", { href }, "In the flame graph");
}
