//! A leak is an orphan if the process that holds it was abandoned, and its parent had ended.

use super::{Case, Item, Reason, accused};
use crate::ledger::{Leftover, ProcessId};

pub(super) fn apply<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    for item in accused(items).filter(|item| is_orphaned(case, item.leftover)) {
        item.reason = Some(Reason::Orphan);
    }
}

pub(super) fn is_orphaned(case: &Case, leftover: &Leftover) -> bool {
    let ledger = case.ledger;
    let is_orphan = |holder: &ProcessId| {
        let process = &ledger.processes[*holder];
        let starter = process.started_by.as_ref().map(|starter| &ledger.scopes[starter.span]);
        // A test that is a process ends with it, so that end orphans nobody sooner.
        let is_tests_child = (case.span.is_isolated || case.span.finished)
            && process.lineage().nth(1) == Some(case.runner.identity);
        !is_tests_child
            && starter.is_some_and(|span| span.ended.is_some_and(|ended| ended <= case.ended))
            && ledger.processes.parents_end(process).is_some_and(|end| end.at <= case.ended)
    };
    !leftover.holders.is_empty() && leftover.holders.iter().all(is_orphan)
}
