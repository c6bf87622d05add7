//! A span that leaves little does not fail, unless the site keeps growing.

use super::{Case, GROWING, Item, Reason, accused};
use crate::units::Bytes;

pub(super) fn apply(case: &Case, items: &mut [Item]) {
    let total: Bytes = accused(items).map(|item| item.leftover.facts.bytes).sum();
    if total < case.settings.min_leak {
        for item in accused(items).filter(|item| item.reason == Some(Reason::Leak)) {
            item.reason =
                Some(if item.leftover.streak >= GROWING { Reason::Growing } else { Reason::Small });
        }
    }
}
