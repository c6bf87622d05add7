//! What the user has allowed or limited: markers, and the `allow` entries of the settings.

use foldhash::HashMap;

use super::{Accepted, Case, Evidence, Finding, Item, Reason, accused, holder};
use crate::ledger::{Ledger, Leftover, RawFrame, StackRef};
use crate::settings::Allowance;
use crate::units::Bytes;

pub(super) fn by_marker<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    let total: Bytes = accused(items).map(|item| item.leftover.info.bytes).sum();
    let Some(allowed) = case.span.allowed else { return };
    for item in accused(items) {
        if total <= allowed {
            (item.reason, item.accepted) = (Some(Reason::Allowed), None);
        } else {
            item.accepted.get_or_insert(Accepted::PastMarker { held: total, allowed });
        }
    }
}

/// An entry's size bounds all that the runner's spans have left under it, and still hold.
pub(super) fn by_settings<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    for allowance in &case.settings.allow {
        let mut entry = Entry { allowance, stacks: HashMap::default() };
        let left = items.iter_mut().filter(|item| item.is_left());
        let mut covered: Vec<_> = left.filter(|item| entry.covers(case, item.leftover)).collect();
        let own: Bytes = covered.iter().map(|item| item.leftover.info.bytes).sum();
        covered.retain(|item| item.is_accused());
        if covered.is_empty() {
            continue;
        }
        let held = own + entry.held_before(case);
        for item in covered {
            item.accepted = Some(Accepted::Allowance { held, entry: allowance.clone() });
            item.reason = if held <= allowance.size { Some(Reason::Allowed) } else { item.reason };
        }
    }
}

/// Whether the stack passes through the entry's place, if it has one.
pub(super) fn is_at(ledger: &Ledger, entry: &Allowance, stack: StackRef) -> bool {
    let is_place = |frame: &RawFrame| match frame {
        RawFrame::Python { file, function, .. } => entry.is_at(file, function),
        RawFrame::Native { module, .. } => entry.is_at(&ledger.stacks.modules[*module].path, ""),
        _ => false,
    };
    entry.place.is_none() || ledger.stacks.frames_of(stack).any(is_place)
}

struct Entry<'a> {
    allowance: &'a Allowance,
    /// Whether each stack passes through its place.
    stacks: HashMap<StackRef, bool>,
}

impl Entry<'_> {
    fn covers<'a>(&mut self, case: &Case<'a>, leftover: &'a Leftover) -> bool {
        let (allowance, stack) = (self.allowance, leftover.info.stack);
        let is_at_place =
            self.stacks.entry(stack).or_insert_with(|| is_at(case.ledger, allowance, stack));
        *is_at_place
            && allowance.holder.as_ref().is_none_or(|pattern| {
                let holders = case.holders_of(leftover);
                !holders.is_empty() && holders.iter().all(|found| holder::fits(pattern, found))
            })
    }

    fn held_before(&mut self, case: &Case) -> Bytes {
        let held = case.all_earlier().map(|earlier| {
            let live = earlier.suspects().filter(|old| old.outlived(case.ended));
            let covered = live.filter(|old| self.covers(&earlier, old));
            covered.map(|old| old.info.bytes).sum::<Bytes>()
        });
        held.sum()
    }
}

pub(super) fn over_limit(case: &Case) -> Vec<Finding> {
    let (span, peak) = (case.span, case.span.peak());
    let Some(limit) = span.limit.filter(|limit| peak > *limit) else { return Vec::new() };
    let busiest = span.figures.iter().max_by_key(|(_, figures)| figures.peak - figures.before);
    vec![Finding {
        bytes: peak,
        span: Some(case.id),
        device: busiest.map(|(device, _)| device),
        ..Finding::new(Reason::OverLimit, Evidence::OverLimit { limit })
    }]
}
