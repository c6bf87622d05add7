//! Groups a span's judged blocks into findings.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gputrace_format::Time;

use super::{Case, Evidence, Finding, Footprint, Item, Kind, Reason, libraries, warm_up};
use crate::ledger::{BlockKind, Leftover, ProcessId, SpanId, SpanKind, StackRef};
use crate::settings::Allowance;
use crate::units::Bytes;
use crate::views::fragments::pinned_by;

/// The blocks that one span left at one site, for one reason.
#[derive(Clone, Debug, Default)]
pub struct Leftovers {
    pub allocations: u64,
    /// The addresses of the blocks, the largest first.
    pub addresses: Vec<u64>,
    /// The bytes in use, by the stack that allocated them.
    pub stacks: Vec<(StackRef, Bytes)>,
    pub are_tensors: bool,
    pub holders: BTreeMap<ProcessId, Bytes>,
    /// The test's own fixture that allocated the blocks, or the wider one that they were added to.
    pub fixture: Option<Arc<str>>,
    /// How long after the span's end they were let go.
    pub delay: Option<Duration>,
    /// The tests that were running when they were allocated, if they may be any one's.
    pub overlapped: Vec<SpanId>,
    pub footprint: Option<Footprint>,
    pub accepted: Option<Accepted>,
    /// The opaque pool that they are in.
    pub pool: Option<Arc<str>>,
    /// The worst segment that one of the tensors pins: its size and its idle part.
    pub pins: Option<(Bytes, Bytes)>,
    /// What the gate found to hold them.
    pub explanation: Option<Arc<str>>,
}

/// How a leak compares with what the user has accepted.
#[derive(Clone, Debug)]
pub enum Accepted {
    /// `held` is all that is live under the entry, this leak included.
    Allowance {
        held: Bytes,
        entry: Allowance,
    },
    /// The test has left `held` in all, and its marker allows less.
    PastMarker {
        held: Bytes,
        allowed: Bytes,
    },
    PastBaseline {
        held: Bytes,
        listed: Bytes,
    },
    /// The baseline lists the place, but neither for this span nor with such blocks and holder.
    UnlikeBaseline {
        listed: Bytes,
    },
}

/// One finding for each reason, process, device and site.
pub(super) fn group<'a>(case: &Case<'a>, items: &[Item<'a>]) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, (Vec<&Leftover>, _)>::new();
    for Item { leftover, reason, is_undecided, accepted, .. } in items {
        let Some(reason) = *reason else { continue };
        let reason = if *is_undecided && reason.fails() { Reason::Undecided } else { reason };
        let info = &leftover.info;
        let key = (reason, info.process, info.device, case.ledger.stacks[info.stack].site);
        groups.entry(key).or_insert((Vec::new(), accepted)).0.push(leftover);
    }
    let findings = groups.into_iter().filter_map(|((reason, ..), (leftovers, accepted))| {
        summarize(case, reason, leftovers, accepted.clone())
    });
    findings.collect()
}

fn summarize<'a>(
    case: &Case<'a>,
    reason: Reason,
    mut leftovers: Vec<&'a Leftover>,
    accepted: Option<Accepted>,
) -> Option<Finding> {
    let (ledger, largest) = (case.ledger, *leftovers.iter().max_by_key(|it| it.info.bytes)?);
    let info = &largest.info;
    let pins = leftovers.iter().filter_map(|it| pinned_by(it)).max_by_key(|(_, idle)| *idle);
    leftovers.sort_by_key(|leftover| Reverse(leftover.info.bytes));
    let all = || leftovers.iter();
    let mut holders = BTreeMap::new();
    for (holder, bytes) in all().flat_map(|it| it.holders.iter().map(|id| (*id, it.info.bytes))) {
        *holders.entry(holder).or_default() += bytes;
    }
    let released: Option<Vec<Time>> = all().map(|it| Some(it.release()?.at)).collect();
    let own_fixture = info.owner.and_then(|owner| Some(ledger.scopes.fixture_name(owner.fixture?)));
    let host = warm_up::host(case, largest).flatten().map(|host| &ledger.scopes[host]);
    let host = host.filter(|host| matches!(host.kind, SpanKind::Fixture { .. }));
    let is_kept = match reason {
        Reason::Baselined => true,
        Reason::Traceback => false,
        _ => matches!(reason.kind(), Kind::Leak | Kind::Orphan),
    };
    let is_allocation = |kind| matches!(kind, BlockKind::Allocation(_) | BlockKind::Tensor);
    let allocations = || all().map(|it| &it.info).filter(|info| is_allocation(info.kind));
    let left = Leftovers {
        allocations: allocations().count() as u64,
        addresses: all().map(|it| it.info.address).collect(),
        stacks: allocations().map(|info| (info.stack, info.bytes)).collect(),
        are_tensors: info.torch.allocated,
        holders,
        fixture: own_fixture.or(host.map(|host| host.name.as_str().into())),
        delay: released.and_then(|times| Some(times.into_iter().max()?.since(case.ended))),
        overlapped: if reason == Reason::Shared { tests_at(case, info.born) } else { Vec::new() },
        footprint: is_kept.then(|| Footprint::of(case, &leftovers)).flatten(),
        accepted,
        pool: ledger
            .blocks
            .counted_in(info)
            .or(libraries::opaque_pool(ledger, info).map(Into::into)),
        pins,
        explanation: all().find_map(|it| it.explanation.clone()),
    };
    Some(Finding {
        bytes: all().map(|it| it.info.bytes).sum(),
        span: (reason != Reason::Shared).then_some(case.id),
        process: Some(info.process),
        device: info.device,
        stack: info.stack,
        ..Finding::new(reason, Evidence::Leftovers(left.into()))
    })
}

fn tests_at(case: &Case, time: Time) -> Vec<SpanId> {
    let open = case.ledger.scopes.spans().filter(|(_, span)| {
        span.kind == SpanKind::Test
            && span.began <= time
            && span.ended.is_none_or(|end| time <= end)
    });
    open.map(|(id, _)| id).collect()
}
