//! The memory that a program kept by mistake: garbage, a stored traceback's, and growth. Each is cut
//! out of the shares that would otherwise be the victim's own, or a sibling's.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use super::roles::{Link, Roles, link_of};
use super::{Cause, Share, Tally, Who};
use crate::ledger::{Call, Ledger, ProcessId};
use crate::rules::growth;
use crate::run::How;
use crate::units::Bytes;
use crate::views::holders::{Hold, Part};

/// A search of the heap that ends later than this after a failure says nothing of it.
const SEARCH_TIME: Duration = Duration::from_secs(60);

/// Gives what the victim's own search of its heap found on the card, the largest first.
pub(super) fn mark(roles: &mut Roles, call: &Call, tally: &mut Tally) -> Vec<Hold> {
    let (analysis, ledger) = (roles.analysis, roles.ledger);
    let search = analysis.views.holders.after(call.process, call.at);
    let holds = search.filter(|it| it.time.since(call.at) < SEARCH_TIME).into_iter();
    let holds = holds.flat_map(|it| &it.holds).map(|it| it.only(|part| part.device == call.device));
    let mut holds: Vec<_> = holds.filter(|hold| !hold.parts.is_empty()).collect();
    holds.sort_by_key(|hold| Reverse(hold.bytes()));
    for hold in &holds {
        let (from, to): (&[_], _) = match hold.how {
            How::Garbage => (&[None, Some(Cause::Traceback)], Some(Cause::Garbage)),
            How::Traceback => (&[None], Some(Cause::Traceback)),
            How::Unreferenced => continue,
            // A running function may have the exception.
            _ if hold.path.contains("<locals") => continue,
            // The stacks suggested a traceback, and the search knows better.
            _ => (&[Some(Cause::Traceback)], None),
        };
        for part in &hold.parts {
            carve(ledger, tally, (call.process, part), from, (to, None));
        }
    }
    let last = analysis.views.shortages.failures.lasts.of(call.process);
    // What a program's own spans leave, step after step, is one growth and not many leaks.
    let from = [None, Some(Cause::Sibling), Some(Cause::Leak)];
    let from = if last.is_some_and(|last| !last.is_in_suite) { &from[..] } else { &from[..2] };
    let holders = tally.shares.iter().filter_map(|share| match share.who {
        Who::Traced(process) => Some(process),
        Who::Untraced { .. } => None,
    });
    for process in holders.collect::<BTreeSet<_>>() {
        let all =
            roles.growth.entry(process).or_insert_with(|| growth::of_process(analysis, process));
        let rising = all.iter().filter(|it| {
            let has_begun = it.curve.first().is_some_and(|(time, _)| *time < call.at);
            let is_then =
                if process == call.process { it.ran_out.is_some() } else { it.test.is_none() };
            it.doubt.is_none()
                && it.device == call.device
                && has_begun
                && is_then
                && it.test.is_none_or(|test| Some(test) == call.test)
        });
        for grown in rising {
            let link = Some(link_of(&growth::finding(grown.clone())));
            for part in &grown.parts {
                carve(ledger, tally, (process, part), from, (Some(Cause::Growth), link));
            }
        }
    }
    tally.shares.retain(|share| share.bytes != Bytes::ZERO);
    tally.shares.sort_by_key(|share| Reverse(share.bytes));
    holds
}

/// Moves up to the part's bytes, out of its site's shares that have one of the roles `from`.
fn carve(
    ledger: &Ledger,
    tally: &mut Tally,
    (process, part): (ProcessId, &Part),
    from: &[Option<Cause>],
    (role, link): (Option<Cause>, Option<Link>),
) {
    let kind = |stack| (ledger.stacks.digest(stack).site, ledger.stacks.digest(stack).purpose);
    let is_its = |share: &Share| share.who == Who::Traced(process) && share.pool.is_none();
    let is_there = |share: &Share| share.stack.map(kind) == Some(kind(part.stack));
    // A scene sums its smallest sites.
    let is_listed = tally.shares.iter().any(|share| is_its(share) && is_there(share));
    let mut left = part.bytes;
    for index in 0..tally.shares.len() {
        let share = &mut tally.shares[index];
        let is_source = if is_listed { is_there(share) } else { share.stack.is_none() };
        if !is_its(share) || !is_source || !from.contains(&share.role) {
            continue;
        }
        let bytes = left.min(share.bytes);
        (share.bytes, left) = (share.bytes - bytes, left - bytes);
        let moved = Share { bytes, role, link, ..share.clone() };
        let is_alike = |it: &&mut Share| {
            (&it.who, it.stack, it.role, it.link, it.span)
                == (&moved.who, moved.stack, role, link, moved.span)
        };
        match tally.shares.iter_mut().find(is_alike) {
            Some(known) => known.bytes += bytes,
            None => tally.shares.push(moved),
        }
    }
}
