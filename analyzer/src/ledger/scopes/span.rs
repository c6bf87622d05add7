//! Spans: the stretches of a run that own memory.

use std::collections::BTreeMap;

use foldhash::HashSet;
use gputrace_format::{Phase, Time};

use super::{Context, Leftover, Scopes};
use crate::ledger::blocks::BlockIndex;
use crate::ledger::{BlockId, DeviceId, IdMap, NameId, ProcessId, RunnerId, SpanId, Torch};
use crate::units::Bytes;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum SpanKind {
    #[default]
    Test,
    /// A fixture wider than a test.
    Fixture { scope: String },
    /// What a runner does outside its tests and fixtures.
    Import,
    /// A named stretch within a test. Unless it is checked, what it leaves is the test's.
    Section { checked: bool },
}

/// What was running when something happened.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner {
    pub span: SpanId,
    pub phase: Phase,
    /// The test's own fixture that was starting or finishing.
    pub fixture: Option<NameId>,
    /// The process descends from no runner, and several were at work.
    pub is_ambiguous: bool,
}

/// The allocations of all processes on one device, around one test.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    pub before: Bytes,
    pub peak: Bytes,
    pub after: Bytes,
    /// The peak without managed memory.
    pub resident_peak: Bytes,
    pub torch_before: Torch,
    pub torch_peak: Torch,
    pub torch_after: Torch,
}

#[derive(Default)]
pub struct Span {
    pub kind: SpanKind,
    pub name: String,
    /// Tests of one name are numbered from 1.
    pub attempt: u32,
    pub runner: RunnerId,
    /// The span in which it began.
    pub within: Option<SpanId>,
    pub began: Time,
    pub ended: Option<Time>,
    /// When the session that it was part of ended.
    pub session_ended: Option<Time>,
    /// The span ran to its end, so its runner was not killed in the middle.
    pub finished: bool,
    /// The test failed by itself.
    pub failed: bool,
    /// An exception ended the test or one of its fixtures, if only that of a skip or an xfail.
    pub raised: bool,
    /// It is a `gputrace.span`, which may be one step of a loop.
    pub is_programs_own: bool,
    /// The runner's process ends with the span.
    pub is_isolated: bool,
    /// A fixture that ended to make way for itself with another parameter.
    pub was_replaced: bool,
    pub allowed: Option<Bytes>,
    pub limit: Option<Bytes>,
    pub figures: IdMap<DeviceId, Figures>,
    /// What other spans had allocated, and was freed while this one ran.
    pub given_back: BTreeMap<(ProcessId, DeviceId), Bytes>,
    pub leftovers: Vec<Leftover>,
    /// Its own allocations; and the same with its tensors in the place of PyTorch's segments.
    pub(super) allocated: Gauge,
    pub(super) in_use: Gauge,
    pub(super) has_tensors: bool,
    pub(super) blocks: BlockIndex,
    /// Those of its blocks that the plugin has accounted for, before the span ended.
    pub(super) taken: HashSet<BlockId>,
    /// While a test is open, the `inner_frames` of the blocks that it made and has freed.
    pub(super) returned_through: HashSet<u64>,
}

#[derive(Default)]
pub(super) struct Gauge {
    now: Bytes,
    peak: Bytes,
}

impl Gauge {
    #[inline]
    pub fn change(&mut self, bytes: Bytes, adds: bool) {
        self.now = self.now.moved(bytes, adds);
        self.peak.raise_to(self.now);
    }
}

impl Span {
    #[inline(never)]
    pub(super) fn give_back(&mut self, maker: ProcessId, device: DeviceId, bytes: Bytes) {
        *self.given_back.entry((maker, device)).or_default() += bytes;
    }

    /// The most that the span held at once, in all processes.
    pub fn peak(&self) -> Bytes {
        if self.has_tensors { self.in_use.peak } else { self.allocated.peak }
    }
}

impl Scopes {
    pub(super) fn begin_span(
        &mut self,
        cx: &Context,
        runner: RunnerId,
        kind: SpanKind,
        name: String,
    ) -> SpanId {
        let within = match kind {
            SpanKind::Section { .. } => self.runners[runner].owner().map(|owner| owner.span),
            _ => self.runners[runner].open.last().copied(),
        };
        let attempt = match kind {
            SpanKind::Test => {
                *self.attempts.entry(name.clone()).and_modify(|last| *last += 1).or_insert(1)
            }
            _ => 1,
        };
        let began = cx.now;
        let mut span = Span { kind, name, attempt, runner, within, began, ..Span::default() };
        for (device, _) in cx.devices.iter() {
            let (card, figures) = (cx.blocks.card(device), span.figures.or_default(device));
            (figures.before, figures.peak) = (card.held, card.held);
            (figures.torch_before, figures.torch_peak) = (card.torch, card.torch);
        }
        self.boundaries += 1;
        self.spans.push(span)
    }

    pub(super) fn end_span(&mut self, cx: &mut Context, id: SpanId) {
        if self.spans[id].ended.is_some() {
            return;
        }
        let blocks: Vec<_> = self.blocks_in(cx.blocks, id).map(|(block, _)| block).collect();
        let span = &mut self.spans[id];
        span.ended = Some(cx.now);
        (span.blocks, span.taken) = Default::default();
        for (device, _) in cx.devices.iter() {
            let (card, figures) = (cx.blocks.card(device), span.figures.or_default(device));
            (figures.after, figures.torch_after) = (card.held, card.torch);
        }
        match (&span.kind, span.within) {
            (SpanKind::Section { checked: false }, Some(test)) => {
                blocks.into_iter().for_each(|block| self.hand_over(cx, block, test));
            }
            _ => self.note_leftovers(cx, id, &blocks, None),
        }
        self.note_helpers(cx, id);
        self.boundaries += 1;
        self.ended.push(id);
    }
}
