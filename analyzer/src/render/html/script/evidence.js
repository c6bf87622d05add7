// The figures behind a finding. A place shows those of its first finding.

import { budgetView } from "./budget.js";
import { disclosure, el } from "./dom.js";
import { count, intervalName, processName } from "./format.js";
import { growthView } from "./growth.js";
import { holdersView, poolVictims, poolView, victimsView } from "./oom.js";
import { framesOf, stackView } from "./stack.js";

/** `isOneOfSeveral` has it say whose figures they are. */
export function evidenceView(finding, isOneOfSeveral = false) {
  const { oom, growth, full_pool: pool, test, process } = finding;
  const whose = test ? intervalName(test.interval) : process && processName(process);
  const budget = oom?.budget && budgetView(oom.budget, finding.is_victim);
  return [
    isOneOfSeveral && (oom || growth || pool) && whose && el("h4", `In ${whose}`),
    oom && el("div.pair", holdersView(finding), budget),
    growth && growthView(finding),
    pool && poolView(pool),
  ];
}

export function victimsFold(finding, victims) {
  const { oom, is_victim, full_pool: pool } = finding;
  const number = pool?.failed_tests.length ?? victims.length;
  const noun = oom && !is_victim ? "similar failure" : "victim";
  const body = () => (pool ? poolVictims(finding) : victimsView(victims));
  return number > 0 && disclosure(count(number, noun), body);
}

export function stackFold({ stack }) {
  return framesOf(stack).length > 0 && disclosure("Stack", () => stackView(stack));
}
