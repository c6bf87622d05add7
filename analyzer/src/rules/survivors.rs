//! Processes that still hold memory after the run that started them, whatever its tests did.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{Evidence, Finding, Reason, lifetime};
use crate::analysis::Analysis;
use crate::ledger::{Holdings, Ledger, Process, ProcessId};

/// `findings` are the spans'. Those that a survivor makes out of date are taken out.
pub(super) fn add(analysis: &Analysis, findings: &mut Vec<Finding>) {
    let Analysis { ledger, views, .. } = analysis;
    let outlivers =
        ledger.processes.iter().filter(|(_, process)| process.parentage.run_ended.is_some());
    let outlivers: BTreeSet<_> = outlivers.map(|(id, _)| id).collect();
    let living = ledger.holdings(|id| outlivers.contains(&id));
    for id in outlivers {
        let process = &ledger.processes[id];
        let holdings = living.get(&id).or(views.outlivers.last_holdings.get(&id));
        if let Some((holdings, reason)) = holdings.zip(reason_for(analysis, process)) {
            let found = unanswered(ledger, id, holdings, reason, findings);
            if reason.fails() && !found.is_empty() {
                findings.retain(|old| old.reason != Reason::UntilExit || old.process != Some(id));
            }
            findings.extend(found);
        }
    }
}

/// Whether the process was seen alive that long after the run's end.
pub fn has_outlasted(process: &Process, wait: Duration) -> bool {
    let seen = process.last_seen;
    process.parentage.run_ended.is_some_and(|over| seen > over && seen.since(over) >= wait)
}

fn reason_for(
    Analysis { ledger, views, policies }: &Analysis,
    process: &Process,
) -> Option<Reason> {
    let over = process.parentage.run_ended?;
    let runner = process.started_by.as_ref().map(|by| ledger.scopes.runner_of_span(by.span));
    let settings = runner.map_or(&policies.default, |runner| policies.of(runner));
    let was_adopted = ledger.processes.parents_end(process).is_some_and(|end| end.at < over);
    match process.ended {
        _ if process.lost || lifetime::is_declared_shared(settings, process) => None,
        _ if has_outlasted(process, settings.wait) => Some(Reason::Survivor),
        Some(_) => None,
        // Its parent's end did not take it along, so the run's end will not.
        None if was_adopted && views.samples.collectors.is_empty() => Some(Reason::Survivor),
        None => Some(Reason::Undecided),
    }
}

/// What no other finding fails for or excuses.
fn unanswered(
    ledger: &Ledger,
    id: ProcessId,
    holdings: &Holdings,
    reason: Reason,
    findings: &[Finding],
) -> Vec<Finding> {
    let starter = ledger.processes[id].started_by.as_ref().filter(|by| !by.is_ambiguous);
    let span = starter.map(|starter| starter.span);
    let answers = |old: &&Finding| match old.reason {
        Reason::Allowed | Reason::Baselined | Reason::Replaced | Reason::Undecided => true,
        Reason::UntilExit | Reason::Shared | Reason::Small => !reason.fails(),
        other => other.fails(),
    };
    let answered: Vec<_> =
        findings.iter().filter(|old| old.holders().contains_key(&id)).filter(answers).collect();
    // The scope that abandoned it was judged for all of it.
    if answered.iter().any(|old| old.span == span) {
        return Vec::new();
    }
    let open = holdings.iter().filter(|((_, device, site), _)| {
        !answered
            .iter()
            .any(|old| old.device == Some(*device) && ledger.stacks[old.stack].site == *site)
    });
    open.map(|(&(maker, device, _), holding)| Finding {
        bytes: holding.bytes,
        span,
        process: Some(maker),
        device: Some(device),
        stack: holding.stack,
        ..Finding::new(reason, Evidence::Survivor { holder: id, allocations: holding.allocations })
    })
    .collect()
}

/// The living processes with memory that no finding answers for yet, which are worth the wait.
pub fn unsettled(analysis: &Analysis) -> Vec<ProcessId> {
    let Analysis { ledger, policies, .. } = analysis;
    let holders = ledger.holdings(|_| true);
    if holders.is_empty() {
        return Vec::new();
    }
    let findings = super::judge_spans(analysis);
    let is_open = |(id, holdings): &(ProcessId, Holdings)| {
        let process = &ledger.processes[*id];
        ledger.scopes.runner_of(process.identity()).is_none()
            && !lifetime::is_declared_shared(&policies.default, process)
            && !unanswered(ledger, *id, holdings, Reason::Survivor, &findings).is_empty()
    };
    holders.into_iter().filter(is_open).map(|(id, _)| id).collect()
}
