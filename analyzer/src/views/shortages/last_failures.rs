//! Each process's last failure, and how much it has allocated since. A process dies of its last
//! failure, if of any.

use std::collections::BTreeMap;

use super::Failure;
use crate::ledger::{Call, Change, IdMap, Ledger, ProcessId};
use crate::units::Bytes;

/// A process's later failures are not kept here, and get no scene where they repeat an earlier one.
const MAX_CALLS: usize = 64;
/// Whoever allocates a quarter of what it was refused, within these bounds, has gone back to work.
/// An error handler takes less.
const RECOVERY: (Bytes, Bytes) = (Bytes(1 << 20), Bytes(64 << 20));

#[derive(Default)]
pub struct LastFailures {
    all: BTreeMap<ProcessId, LastFailure>,
    /// What each process has yet to allocate to count as recovered.
    owed: IdMap<ProcessId, Bytes>,
}

pub struct LastFailure {
    pub call: Call,
    /// With its own scene, if it repeats an earlier failure at its site.
    pub repeat: Option<Failure>,
    /// A test suite was running the process, so a test has the failure to report.
    pub is_in_suite: bool,
    /// The process's first failures, in order.
    calls: Vec<Call>,
}

impl LastFailures {
    pub fn of(&self, process: ProcessId) -> Option<&LastFailure> {
        self.all.get(&process)
    }

    pub fn has_recovered(&self, process: ProcessId) -> bool {
        self.owed.get(process).is_none_or(|owed| *owed == Bytes::ZERO)
    }

    pub(super) fn calls_of(&self, process: ProcessId) -> &[Call] {
        self.of(process).map_or(&[], |last| &last.calls)
    }

    /// For a failure that repeats an earlier one.
    pub(super) fn wants_scene(&self, ledger: &Ledger, process: ProcessId) -> bool {
        self.calls_of(process).len() < MAX_CALLS && !is_in_suite(ledger, process)
    }

    pub(super) fn note(
        &mut self,
        ledger: &Ledger,
        call: Call,
        wanted: Bytes,
        repeat: Option<Failure>,
    ) {
        let mut calls = self.all.remove(&call.process).map(|last| last.calls).unwrap_or_default();
        calls.extend((calls.len() < MAX_CALLS).then_some(call));
        let is_in_suite = is_in_suite(ledger, call.process);
        self.all.insert(call.process, LastFailure { call, repeat, is_in_suite, calls });
        *self.owed.or_default(call.process) = Bytes(wanted.0 / 4).clamp(RECOVERY.0, RECOVERY.1);
    }

    /// The request has succeeded after all.
    pub(super) fn undo(&mut self, process: ProcessId) {
        *self.owed.or_default(process) = Bytes::ZERO;
        self.all.entry(process).and_modify(|last| last.repeat = None);
    }

    #[inline(always)]
    pub(super) fn block_changed(&mut self, change: &Change) {
        if !self.owed.is_empty() && change.adds() {
            *self.owed.or_default(change.info.process) -= change.info.bytes;
        }
    }
}

/// Whether a runner of tests is above the process, or has it in a test. A program's own
/// `gputrace.span`s are no tests.
fn is_in_suite(ledger: &Ledger, process: ProcessId) -> bool {
    let scopes = &ledger.scopes;
    let above = ledger.processes[process].lineage().filter_map(|it| scopes.runner_of(it));
    let owners = ledger.owner_now(process).map(|owner| scopes.runner_of_span(owner.span));
    above.chain(owners).any(|runner| {
        // A test that a shell marks counts as finished from its start.
        let is_shells = runner.test().is_some_and(|test| scopes[test].finished);
        let is_suites = runner.is_in_suite || runner.is_in_ancestors_suite;
        runner.is_pytest || runner.is_isolated || is_suites || is_shells
    })
}
