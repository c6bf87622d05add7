//! What a rule concludes, before it is put into words.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use gputrace_format::Time;
use serde::Serialize;

use super::oom::{Cause, Diagnosis, Victim};
use super::{Case, Item, leak_key};
use crate::ledger::{Blockage, DeviceId, Leftover, Nature, ProcessId, SpanId, SpanKind, StackRef};
use crate::settings::LeakKey;
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, schemars::JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Leak,
    Orphan,
    Peak,
    Oom,
    Blind,
    PoolFull,
    Late,
    Cycle,
    Cached,
    OneTime,
    Foreign,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    Leak,
    /// Its holder outlived its scope, and its parent.
    Orphan,
    /// Its holder outlived the run.
    Survivor,
    /// Too small to fail by itself, but its site keeps growing.
    Growing,
    /// More than a test may add to a wider fixture.
    Overgrown,
    /// One of several processes that tests have left with only a context.
    ContextPile,
    OverLimit,
    Oom(Cause),
    Small,
    WarmUp,
    UntilExit,
    Traceback,
    Shared,
    Allowed,
    Late,
    /// Its process had ended, and the card did not have the memory back yet.
    SlowReturn,
    Cycle,
    Cache,
    /// An idle cache, at a moment when another process ran out of memory.
    Starving,
    OpaquePool,
    PoolFull,
    Context,
    Workspace(&'static str),
    Baselined,
    Foreign,
    /// The trace ends while its holder may still let go in time.
    Undecided,
    Unseen,
}

impl Reason {
    pub fn fails(self) -> bool {
        matches!(
            self,
            Self::Leak
                | Self::Growing
                | Self::Overgrown
                | Self::ContextPile
                | Self::OverLimit
                | Self::Orphan
                | Self::Survivor
        )
    }

    pub fn is_urgent(self) -> bool {
        self.fails() || matches!(self.kind(), Kind::Oom | Kind::Blind | Kind::PoolFull)
    }

    pub fn kind(self) -> Kind {
        match self {
            Self::Leak | Self::Growing | Self::Overgrown | Self::ContextPile => Kind::Leak,
            Self::Small
            | Self::WarmUp
            | Self::UntilExit
            | Self::Traceback
            | Self::Shared
            | Self::Allowed => Kind::Leak,
            Self::Orphan | Self::Survivor => Kind::Orphan,
            Self::OverLimit => Kind::Peak,
            Self::Oom(_) => Kind::Oom,
            Self::Late | Self::SlowReturn => Kind::Late,
            Self::Cycle => Kind::Cycle,
            Self::Cache | Self::Starving | Self::OpaquePool => Kind::Cached,
            Self::PoolFull => Kind::PoolFull,
            Self::Context | Self::Workspace(_) | Self::Baselined => Kind::OneTime,
            Self::Foreign => Kind::Foreign,
            Self::Undecided | Self::Unseen => Kind::Blind,
        }
    }

    /// Its name in the JSON report.
    pub fn name(self) -> &'static str {
        match self {
            Self::Leak => "outlived-scope",
            Self::Orphan => "parent-gone",
            Self::Survivor => "outlived-run",
            Self::Growing => "growing",
            Self::Overgrown => "overgrown",
            Self::ContextPile => "context-pile",
            Self::OverLimit => "over-limit",
            Self::Oom(cause) => cause.name(),
            Self::Small => "small",
            Self::WarmUp => "warm-up",
            Self::UntilExit => "until-exit",
            Self::Traceback => "traceback",
            Self::Shared => "shared",
            Self::Allowed => "allowed",
            Self::Late => "late",
            Self::SlowReturn => "slow-return",
            Self::Cycle => "cycle",
            Self::Cache => "cache",
            Self::Starving => "starving",
            Self::OpaquePool => "opaque-pool",
            Self::PoolFull => "pool-full",
            Self::Context => "context",
            Self::Workspace(_) => "workspace",
            Self::Baselined => "baseline",
            Self::Foreign => "foreign",
            Self::Undecided => "undecided",
            Self::Unseen => "unseen",
        }
    }
}

#[derive(Clone, Debug)]
pub struct Finding {
    pub reason: Reason,
    pub bytes: Bytes,
    pub allocations: u64,
    pub span: Option<SpanId>,
    /// The test's own fixture that allocated it, or the wider one that it was added to.
    pub fixture: Option<Arc<str>>,
    pub process: Option<ProcessId>,
    /// For a process that is not traced.
    pub pid: Option<u32>,
    pub device: Option<DeviceId>,
    pub stack: StackRef,
    pub holders: BTreeMap<ProcessId, Bytes>,
    /// How long after its scope's end it was let go.
    pub delay: Option<Duration>,
    /// The tests that were running when it was allocated, if it may be any one's.
    pub overlapped: Vec<SpanId>,
    pub key: Option<LeakKey>,
    /// Those of its blocks, the largest first.
    pub addresses: Vec<u64>,
    pub are_tensors: bool,
    /// It is about the end of the run, and not of its span.
    pub outlived_run: bool,
    /// The opaque pool that it is in.
    pub pool: Option<Arc<str>>,
    /// The worst segment that one of its tensors pins: its size and its idle part.
    pub pins: Option<(Bytes, Bytes)>,
    pub explanation: Option<Arc<str>>,
    pub blockage: Option<Blockage>,
    pub oom: Option<Box<Diagnosis>>,
    /// The failures that it caused, or that have the same cause.
    pub victims: Vec<Victim>,
    /// For a finding about no block, its sentence and its fix.
    pub words: Option<(String, String)>,
}

impl Finding {
    pub fn new(reason: Reason) -> Self {
        Self {
            reason,
            bytes: Bytes::ZERO,
            allocations: 0,
            span: None,
            fixture: None,
            process: None,
            pid: None,
            device: None,
            stack: StackRef::default(),
            holders: BTreeMap::new(),
            delay: None,
            overlapped: Vec::new(),
            key: None,
            addresses: Vec::new(),
            are_tensors: false,
            outlived_run: false,
            pool: None,
            pins: None,
            explanation: None,
            blockage: None,
            oom: None,
            victims: Vec::new(),
            words: None,
        }
    }
}

/// One finding for each reason, process, device and site.
pub(super) fn group(case: &Case, items: &[Item]) -> Vec<Finding> {
    let mut groups = BTreeMap::<_, Vec<&Leftover>>::new();
    for Item { leftover, reason, is_undecided } in items {
        let Some(reason) = *reason else { continue };
        let reason = if *is_undecided && reason.fails() { Reason::Undecided } else { reason };
        let facts = &leftover.facts;
        let site = case.ledger.stacks.all[facts.stack].site;
        groups.entry((reason, facts.process, facts.device, site)).or_default().push(leftover);
    }
    groups
        .into_iter()
        .filter_map(|((reason, ..), leftovers)| summarize(case, reason, &leftovers))
        .collect()
}

fn summarize(case: &Case, reason: Reason, leftovers: &[&Leftover]) -> Option<Finding> {
    let largest = leftovers.iter().max_by_key(|leftover| leftover.facts.bytes)?;
    let facts = &largest.facts;
    let mut holders = BTreeMap::new();
    for leftover in leftovers {
        leftover
            .holders
            .iter()
            .for_each(|holder| *holders.entry(*holder).or_default() += leftover.facts.bytes);
    }
    let released: Option<Vec<Time>> =
        leftovers.iter().map(|leftover| Some(leftover.release()?.at)).collect();
    let host = super::warm_up::host(case, largest).flatten().map(|host| &case.ledger.spans[host]);
    let host = host
        .filter(|host| matches!(host.kind, SpanKind::Fixture { .. }))
        .map(|host| host.name.as_str().into());
    let mut by_size = leftovers.to_vec();
    by_size.sort_by_key(|leftover| std::cmp::Reverse(leftover.facts.bytes));
    Some(Finding {
        bytes: leftovers.iter().map(|leftover| leftover.facts.bytes).sum(),
        allocations: leftovers
            .iter()
            .filter(|leftover| {
                matches!(leftover.facts.nature, Nature::Allocation(_) | Nature::Tensor)
            })
            .count() as u64,
        span: (reason != Reason::Shared).then_some(case.id),
        fixture: facts.owner.as_ref().and_then(|owner| owner.fixture.clone()).or(host),
        process: Some(facts.process),
        device: facts.device,
        stack: facts.stack,
        holders,
        delay: released.and_then(|times| Some(times.into_iter().max()?.since(case.ended))),
        overlapped: if reason == Reason::Shared { tests_at(case, facts.born) } else { Vec::new() },
        key: (reason.fails() || reason == Reason::Baselined)
            .then(|| leak_key(case.ledger, case.span, facts.stack)),
        addresses: by_size.iter().map(|leftover| leftover.facts.address).collect(),
        are_tensors: facts.torch.allocated,
        pool: largest
            .counted_in
            .clone()
            .or(super::libraries::opaque_pool(case.ledger, facts).map(Into::into)),
        pins: leftovers.iter().filter_map(|leftover| leftover.pins).max_by_key(|(_, idle)| *idle),
        explanation: by_size.iter().find_map(|leftover| leftover.explanation.clone()),
        ..Finding::new(reason)
    })
}

fn tests_at(case: &Case, time: Time) -> Vec<SpanId> {
    let tests = case.ledger.spans.iter().filter(|(_, span)| span.kind == SpanKind::Test);
    let open = tests
        .filter(|(_, span)| span.began <= time && span.ended.is_none_or(|ended| time <= ended));
    open.map(|(id, _)| id).collect()
}
