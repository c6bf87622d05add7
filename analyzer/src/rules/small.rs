//! A span that leaves little does not fail, until the place's live total reaches `min-leak`.

use std::collections::BTreeMap;

use super::{Case, Item, Reason, accused};
use crate::ledger::{Leftover, PlaceId};
use crate::units::Bytes;

pub(super) fn apply<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    let total: Bytes = accused(items).map(|item| item.leftover.info.bytes).sum();
    if total >= case.settings.min_leak {
        return;
    }
    let mut by_place = BTreeMap::<_, Vec<&mut Item>>::new();
    // A block that replaced another is a part of its place's total.
    for item in
        items.iter_mut().filter(|it| matches!(it.reason, Some(Reason::Leak | Reason::Replaced)))
    {
        by_place.entry(case.place_of(item.leftover)).or_default().push(item);
    }
    for (place, mut items) in by_place {
        let own: Vec<_> = items.iter().map(|item| item.leftover).collect();
        items.retain(|item| item.reason == Some(Reason::Leak));
        let is_growing = !items.is_empty() && has_reached_min_leak(case, place, &own);
        for item in items {
            item.reason = Some(if is_growing { Reason::Growing } else { Reason::Small });
        }
    }
}

/// A larger leak through the same helper has failed its own test, and does not count.
fn has_reached_min_leak(case: &Case, place: PlaceId, own: &[&Leftover]) -> bool {
    let min_leak = case.settings.min_leak;
    let Some(latest) = own.iter().max_by_key(|leftover| leftover.standing.bytes) else {
        return false;
    };
    let mut total: Bytes = own.iter().map(|leftover| leftover.info.bytes).sum();
    if total >= min_leak || latest.standing.bytes < min_leak {
        return total >= min_leak;
    }
    case.earlier_at(latest).any(|earlier| {
        let left = earlier
            .suspects()
            .filter(|old| old.outlived(case.ended) && case.place_of(old) == place);
        let bytes: Bytes = left.map(|old| old.info.bytes).sum();
        total += if bytes < min_leak { bytes } else { Bytes::ZERO };
        total >= min_leak
    })
}
