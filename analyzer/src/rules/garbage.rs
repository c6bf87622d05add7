//! Without the gate nobody collects garbage as a test ends. What a later collection frees is then
//! judged as the gate would have judged it.

use super::{Case, Item, Reason, accused};

pub(super) fn apply<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    for item in accused(items).filter(|_| !case.runner.is_gated) {
        let leftover = item.leftover;
        let was_collected = leftover.release().is_some_and(|release| release.by_collection);
        if was_collected && case.is_own(leftover) && case.went_before_session_end(leftover) {
            item.reason = leftover.info.in_use_on().map(|_| Reason::Cycle);
        }
    }
}
