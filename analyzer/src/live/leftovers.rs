//! Which living processes a run has left behind, as against those that it is still using.

use std::collections::BTreeSet;

use crate::analysis::Analysis;
use crate::ledger::{Ledger, Manner, Process, ProcessId, SpanId};
use crate::rules;

/// Whether it holds memory or a context, its own or another's.
pub fn is_on_gpu(ledger: &Ledger, process: &Process) -> bool {
    let tally = &ledger.blocks[process.id].tally;
    let mut devices = tally.devices.values();
    process.parentage.fork_of.is_some()
        || tally.imported.0 > 0
        || devices.any(|on| on.contexts > 0 || (on.held + on.cached).0 > 0)
}

fn candidates(
    Analysis { ledger, policies, .. }: &Analysis,
) -> impl Iterator<Item = (ProcessId, &Process)> {
    ledger.processes.living().filter(|(_, process)| {
        is_on_gpu(ledger, process) && !rules::is_declared_shared(&policies.default, process)
    })
}

/// Of those spans, each that fails for a process that it started: all that it started.
pub fn abandoned_by(analysis: &Analysis, spans: &[SpanId]) -> BTreeSet<ProcessId> {
    let mut abandoned = BTreeSet::new();
    for &span in spans {
        let started = candidates(analysis).filter(|(_, process)| {
            process.started_by.as_ref().is_some_and(|by| by.span == span && !by.is_ambiguous)
        });
        let started: Vec<_> = started.map(|(id, _)| id).collect();
        let is_blamed = |found: &rules::Finding| {
            found.reason.fails() && started.iter().any(|id| found.holders().contains_key(id))
        };
        if !started.is_empty() && rules::judge(analysis, span).iter().any(is_blamed) {
            abandoned.extend(started);
        }
    }
    abandoned
}

/// Those that a test or fixture abandoned, and those whose run is over.
pub fn all(analysis: &Analysis) -> BTreeSet<ProcessId> {
    let ledger = &analysis.ledger;
    let starters = ledger
        .processes
        .living()
        .filter_map(|(_, process)| Some(process.started_by.as_ref()?.span));
    let starters: Vec<_> = starters.collect::<BTreeSet<_>>().into_iter().collect();
    let mut all = abandoned_by(analysis, &starters);
    // A script may start a suite in the background, and end. One that was killed did not mean to.
    let was_killed = |process: &Process| {
        let manner = ledger.processes.end_of(process.root()).and_then(|end| end.manner);
        matches!(manner, Some(Manner::Signal(_)))
    };
    let is_in_session = |process: &Process| {
        let mut living =
            process.lineage().filter(|identity| ledger.processes.end_of(*identity).is_none());
        living.any(|identity| {
            ledger.scopes.runner_of(identity).is_some_and(|runner| runner.is_in_session())
        })
    };
    let over = candidates(analysis)
        .filter(|(_, process)| process.parentage.run_ended.is_some())
        .filter(|(_, process)| was_killed(process) || !is_in_session(process));
    all.extend(over.map(|(id, _)| id));
    all
}
