//! Tests, fixtures and the other spans of a run: which one owns each block, and what each one left.

mod attribution;
mod fixture_retention;
mod history;
mod launchers;
mod leftover;
mod marks;
mod ownership;
mod runner;
mod span;

use std::cell::Cell;
use std::collections::BTreeMap;
use std::ops::Index;
use std::sync::Arc;

use foldhash::HashMap;
use gputrace_format::Time;

use super::{BlockId, Blocks, DeviceId, Devices, IdMap, NameId, Names, ProcessId, Processes};
use super::{RunnerId, SpanId, StackRef, Stacks, Table};
use crate::run::Identity;
pub use leftover::{Fate, Leftover};
pub use runner::Runner;
pub use span::{Figures, Owner, Span, SpanKind};

#[derive(Default)]
pub struct Scopes {
    spans: Table<SpanId, Span>,
    runners: Table<RunnerId, Runner>,
    runner_ids: HashMap<Identity, RunnerId>,
    /// The runners whose sessions have tests and have not ended, in order.
    active: Vec<RunnerId>,
    /// How many times each test has begun.
    attempts: HashMap<String, u32>,
    fixture_names: Names,
    history: history::History,
    /// For each live block that has outlived a span: that span, and the block's position among the
    /// span's leftovers.
    outlived: BTreeMap<BlockId, Vec<(SpanId, usize)>>,
    /// No block that was born after this has outlived a span, so most frees need not look there.
    latest_outliver: Time,
    /// For each stack, the span that owned the last of its blocks to be freed.
    last_returned_in: IdMap<StackRef, Option<SpanId>>,
    /// The peaks to which every open span has been raised. Most allocations pass none of them, and so
    /// need not visit the spans, however many runners are at work.
    peaks_reached: IdMap<DeviceId, Figures>,
    /// How many times a span has begun or ended.
    boundaries: u64,
    /// The spans that have ended since the ledger last took these.
    ended: Vec<SpanId>,
    /// Each process's owner, with the `version` for which it was worked out.
    owners: Table<ProcessId, Cell<(u64, Option<Owner>)>>,
    /// This rises with anything that may change an owner. It is zero until there is a runner.
    version: u64,
}

/// What a change to the scopes has to know of the rest of the ledger. The scopes set the owners of
/// blocks and processes.
pub(super) struct Context<'a> {
    pub now: Time,
    pub processes: &'a mut Processes,
    pub blocks: &'a mut Blocks,
    pub devices: &'a Devices,
    pub stacks: &'a Stacks,
}

impl Index<SpanId> for Scopes {
    type Output = Span;

    fn index(&self, id: SpanId) -> &Span {
        &self.spans[id]
    }
}

impl Index<RunnerId> for Scopes {
    type Output = Runner;

    fn index(&self, id: RunnerId) -> &Runner {
        &self.runners[id]
    }
}

impl Scopes {
    /// In the order in which they began.
    pub fn spans(&self) -> impl DoubleEndedIterator<Item = (SpanId, &Span)> {
        self.spans.iter()
    }

    pub fn runners(&self) -> impl DoubleEndedIterator<Item = &Runner> {
        self.runners.values()
    }

    pub fn runner_of(&self, identity: Identity) -> Option<&Runner> {
        self.runner_ids.get(&identity).map(|id| &self.runners[*id])
    }

    #[inline]
    pub fn runner_of_span(&self, span: SpanId) -> &Runner {
        &self.runners[self.spans[span].runner]
    }

    /// The test or fixture that a section lies in.
    pub fn outermost(&self, id: SpanId) -> SpanId {
        match self.spans[id] {
            Span { kind: SpanKind::Section { .. }, within: Some(outer), .. } => {
                self.outermost(outer)
            }
            _ => id,
        }
    }

    pub fn fixture_name(&self, name: NameId) -> Arc<str> {
        self.fixture_names.text(name)
    }

    pub fn boundaries(&self) -> u64 {
        self.boundaries
    }

    pub(super) fn add_process(&mut self) {
        self.owners.push(Cell::default());
    }

    pub(super) fn take_ended(&mut self) -> Vec<SpanId> {
        std::mem::take(&mut self.ended)
    }
}
