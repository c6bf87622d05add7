//! A place is judged by its net growth: a block that takes the place of an earlier one is no new leak.
//!
//! Only a block that an earlier span answered for can be replaced. So this rule decides which tests
//! fail for a place, and never whether any does.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use super::{Case, Item, Reason, accused, holder};
use crate::ledger::{Leftover, SiteId};
use crate::units::Bytes;

/// What is left to offset of the blocks that one earlier span made at one site.
struct Credit<'a> {
    site: SiteId,
    bytes: Bytes,
    holder: Option<&'a str>,
    /// A marker allows what its own test leaves, and passes to no other line.
    had_marker: bool,
}

pub(super) fn apply<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    let stacks = &case.ledger.stacks;
    // A free has no stack, so only a common thread ties the old block to the new one.
    let account_of = |Leftover { info, .. }: &Leftover| {
        (info.process, info.device, info.thread, stacks[info.stack].place)
    };
    let mut credits = BTreeMap::<_, BTreeMap<_, Credit>>::new();
    for earlier in case.ledger.scopes.freed_during(case.id).filter_map(|id| case.other(id)) {
        for old in earlier.suspects().filter(|old| was_freed_during(case, old)) {
            let (site, had_marker) = (stacks[old.info.stack].site, earlier.span.allowed.is_some());
            let account = credits.entry(account_of(old)).or_default();
            let credit = account.entry((earlier.id, site)).or_insert_with(|| {
                let holder = earlier.holders_of(old).first().copied();
                Credit { site, bytes: Bytes::ZERO, holder, had_marker }
            });
            credit.bytes += old.info.bytes;
        }
    }
    let mut new: Vec<_> = accused(items).filter(|item| item.reason == Some(Reason::Leak)).collect();
    new.sort_by_key(|item| Reverse(item.leftover.info.bytes));
    for item in new {
        let Some(account) = credits.get_mut(&account_of(item.leftover)) else { continue };
        let related =
            account.values_mut().filter(|it| is_related(case, it, item.leftover) != Some(false));
        let (related, mut owed): (Vec<_>, _) = (related.collect(), item.leftover.info.bytes);
        if related.iter().map(|credit| credit.bytes).sum::<Bytes>() < owed {
            continue;
        }
        if related.iter().all(|credit| is_related(case, credit, item.leftover).is_some()) {
            item.reason = Some(Reason::Replaced);
        }
        item.may_be_replacement = true;
        for credit in related {
            (credit.bytes, owed) = (credit.bytes - owed, owed - credit.bytes);
        }
    }
}

fn was_freed_during(case: &Case, old: &Leftover) -> bool {
    let during = old.release().and_then(|release| release.during);
    during.is_some_and(|during| [during, case.ledger.scopes.outermost(during)].contains(&case.id))
}

/// Two tests' lines may reach one cache, or may each have got memory of their own from one helper.
/// `None` until the gate has found the new block's holder.
fn is_related<'a>(case: &Case<'a>, credit: &Credit, new: &'a Leftover) -> Option<bool> {
    match credit.holder.zip(case.sought_holder(new)) {
        _ if credit.site == case.ledger.stacks[new.info.stack].site => Some(true),
        _ if credit.had_marker => Some(false),
        Some((old, new)) => new.map(|new| holder::are_alike(old, new)),
        None => {
            Some(!case.ledger.scopes.is_helper(&case.ledger.stacks[new.info.stack], case.ended))
        }
    }
}
