//! A program's own spans. One that is repeated is a step, and no test.

use foldhash::{HashMap, HashSet};

use super::rise::Rise;
use crate::ledger::{Ledger, SpanId, SpanKind};
use crate::rules::{Finding, GROWING, Kind, Reason};

/// Spans that are numbered after one of these are steps. `case 1` and `case 2` may well be tests.
const NUMBERED: [&str; 6] = ["step", "iter", "batch", "epoch", "request", "req"];

/// The test or fixture in which the rise had its newest high, unless that is a `gputrace.span`.
pub fn test_of(ledger: &Ledger, rise: &Rise) -> Option<SpanId> {
    let span = ledger.scopes.outermost(rise.span?);
    let is_outside_tests = match ledger.scopes[span].kind {
        SpanKind::Import => !ledger.scopes.runner_of_span(span).is_pytest,
        _ => ledger.scopes[span].is_programs_own,
    };
    (!is_outside_tests).then_some(span)
}

/// Whether the rise's spans count its steps.
pub fn are_steps(ledger: &Ledger, rise: &Rise) -> bool {
    let span = rise.span.map(|span| &ledger.scopes[span]);
    span.is_some_and(|span| span.is_programs_own)
}

/// What the names of all the steps of one loop have in common.
fn stem(name: &str) -> &str {
    let start = name.split(|it: char| it.is_ascii_digit()).next().unwrap_or(name);
    let is_numbered = NUMBERED.iter().any(|word| start.to_lowercase().contains(word));
    if is_numbered { start } else { name }
}

/// Takes out the spans' leaks that a growth stands for. What else a step leaves is a warm-up.
pub fn settle(ledger: &Ledger, growth: &[Finding], findings: &mut Vec<Finding>) {
    let own = |span: SpanId| Some(&ledger.scopes[span]).filter(|span| span.is_programs_own);
    let mut repeats = HashMap::<&str, usize>::default();
    for span in ledger.scopes.spans().filter_map(|(id, _)| own(id)) {
        *repeats.entry(stem(&span.name)).or_default() += 1;
    }
    let mut sites = HashSet::default();
    for found in growth.iter().filter(|it| !matches!(it.reason, Reason::MaybeGrowth(_))) {
        if let Some(growth) = found.growth() {
            let of = |stack| (found.process, found.device, ledger.stacks[stack].site);
            sites.extend(growth.parts.iter().map(|part| of(part.stack)));
        }
    }
    findings.retain_mut(|found| {
        let span = found.span.and_then(own).filter(|_| found.reason.kind() == Kind::Leak);
        let Some(span) = span else { return true };
        if sites.contains(&(found.process, found.device, ledger.stacks[found.stack].site)) {
            return false;
        }
        let runner = ledger.scopes[span.runner].identity;
        let is_runners = found.process.is_some_and(|id| ledger.processes[id].identity() == runner);
        match found.reason {
            _ if repeats[stem(&span.name)] < GROWING || !is_runners => true,
            Reason::Leak => {
                found.reason = Reason::WarmUp;
                true
            }
            reason => !matches!(reason, Reason::Small | Reason::Growing | Reason::Replaced),
        }
    });
}
