//! Which living processes a run has left behind, as against those that it is still using.

use std::collections::BTreeSet;

use crate::ledger::kin::Manner;
use crate::ledger::{Ledger, Process, ProcessId, SpanId};
use crate::rules::{self, Policies};

/// Whether it holds memory or a context, its own or another's.
pub fn is_on_gpu(process: &Process) -> bool {
    let mut devices = process.tally.devices.values();
    process.kin.heir_of.is_some()
        || process.tally.imported.0 > 0
        || devices.any(|on| on.contexts > 0 || (on.held + on.cached).0 > 0)
}

fn candidates<'a>(
    ledger: &'a Ledger,
    policies: &'a Policies,
) -> impl Iterator<Item = (ProcessId, &'a Process)> {
    ledger.living().filter(|(_, process)| {
        is_on_gpu(process) && !rules::is_declared_shared(&policies.default, process)
    })
}

/// Of those spans, each that fails for a process that it started: all that it started.
pub fn abandoned_by(ledger: &Ledger, policies: &Policies, spans: &[SpanId]) -> BTreeSet<ProcessId> {
    let mut abandoned = BTreeSet::new();
    for &span in spans {
        let started = candidates(ledger, policies).filter(|(_, process)| {
            process.started_by.as_ref().is_some_and(|by| by.span == span && !by.is_ambiguous)
        });
        let started: Vec<_> = started.map(|(id, _)| id).collect();
        let is_blamed = |found: &rules::Finding| {
            found.reason.fails() && started.iter().any(|id| found.holders.contains_key(id))
        };
        if !started.is_empty() && rules::judge(ledger, policies, span).iter().any(is_blamed) {
            abandoned.extend(started);
        }
    }
    abandoned
}

/// Those that a test or fixture abandoned, and those whose run is over.
pub fn all(ledger: &Ledger, policies: &Policies) -> BTreeSet<ProcessId> {
    let starters =
        ledger.living().filter_map(|(_, process)| Some(process.started_by.as_ref()?.span));
    let starters: Vec<_> = starters.collect::<BTreeSet<_>>().into_iter().collect();
    let mut all = abandoned_by(ledger, policies, &starters);
    // A script may start a suite in the background, and end. One that was killed did not mean to.
    let was_killed = |process: &Process| {
        let manner = ledger.ends.get(&process.root()).and_then(|end| end.manner);
        matches!(manner, Some(Manner::Signal(_)))
    };
    let is_in_session = |process: &Process| {
        let mut living = process.line().filter(|identity| !ledger.ends.contains_key(identity));
        living
            .any(|identity| ledger.runner_of(identity).is_some_and(|runner| runner.is_in_session()))
    };
    let over = candidates(ledger, policies)
        .filter(|(_, process)| process.kin.run_ended.is_some())
        .filter(|(_, process)| was_killed(process) || !is_in_session(process));
    all.extend(over.map(|(id, _)| id));
    all
}
