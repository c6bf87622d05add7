//! Spans: the stretches of a run that own memory.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use gputrace_format::{Phase, Time};

use super::ids::{BlockId, RunnerId};
use super::{Device, DeviceId, Facts, Ledger, Leftover, Nature, ProcessId, SpanId, Torch};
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
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Owner {
    pub span: SpanId,
    pub phase: Phase,
    /// The test's own fixture that was starting or finishing.
    pub fixture: Option<Arc<str>>,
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
    /// From 1, for tests of one name.
    pub attempt: u32,
    pub runner: RunnerId,
    /// The span in which it began.
    pub within: Option<SpanId>,
    pub began: Time,
    pub ended: Option<Time>,
    /// When the session that it was part of ended.
    pub session_ended: Option<Time>,
    /// It ran to its end, so its runner was not killed in the middle.
    pub finished: bool,
    /// The test failed by itself.
    pub failed: bool,
    /// Its runner's process ends with it.
    pub is_isolated: bool,
    /// A fixture that ended to make way for itself with another parameter.
    pub was_replaced: bool,
    pub allowed: Option<Bytes>,
    pub limit: Option<Bytes>,
    /// Its own allocations; and the same with its tensors in the place of PyTorch's segments.
    allocated: Gauge,
    in_use: Gauge,
    has_tensors: bool,
    pub figures: BTreeMap<DeviceId, Figures>,
    /// What others had allocated, and was freed while it ran.
    pub given_back: BTreeMap<(ProcessId, DeviceId), Bytes>,
    pub leftovers: Vec<Leftover>,
    pub(super) blocks: BTreeSet<BlockId>,
}

#[derive(Default)]
struct Gauge {
    now: Bytes,
    peak: Bytes,
}

impl Span {
    /// The most that it held at once, in all processes.
    pub fn peak(&self) -> Bytes {
        if self.has_tensors { self.in_use.peak } else { self.allocated.peak }
    }
}

impl Ledger {
    pub(super) fn begin_span(&mut self, runner: RunnerId, kind: SpanKind, name: String) -> SpanId {
        let now = |card: &Device| Figures {
            before: card.held,
            peak: card.held,
            torch_before: card.torch,
            torch_peak: card.torch,
            ..Figures::default()
        };
        let figures = self.devices.iter().map(|(id, device)| (id, now(device))).collect();
        let within = match kind {
            SpanKind::Section { .. } => self.runners[runner].owner().map(|owner| owner.span),
            _ => self.runners[runner].open.last().copied(),
        };
        self.boundaries += 1;
        let attempt = match kind {
            SpanKind::Test => {
                *self.attempts.entry(name.clone()).and_modify(|last| *last += 1).or_insert(1)
            }
            _ => 1,
        };
        self.spans.push(Span {
            kind,
            name,
            attempt,
            runner,
            within,
            began: self.now,
            figures,
            ..Span::default()
        })
    }

    pub(super) fn raise_peaks(&mut self, device: DeviceId) {
        let card = &self.devices[device];
        for span in self.active.iter().flat_map(|runner| &self.runners[*runner].open) {
            let figures = self.spans[*span].figures.entry(device).or_default();
            figures.peak = figures.peak.max(card.held);
            figures.resident_peak = figures.resident_peak.max(card.held - card.managed);
        }
    }

    pub(super) fn enter_span(&mut self, block: BlockId, facts: &Facts) {
        facts.owner.as_ref().inspect(|owner| _ = self.spans[owner.span].blocks.insert(block));
    }

    pub(super) fn leave_span(&mut self, block: BlockId, facts: &Facts, last: ProcessId) {
        let own = facts.owner.as_ref().map(|owner| owner.span);
        if let Some(own) = own {
            self.note_swept(block, facts, own);
            self.spans[own].blocks.remove(&block);
        }
        if let (Some(device), Some(running)) = (facts.in_use_on(), self.owner_now(last))
            && own != Some(running.span)
        {
            *self.spans[running.span].given_back.entry((facts.process, device)).or_default() +=
                facts.bytes;
        }
    }

    /// A section's allocations count in its test's peak too.
    pub(super) fn count_in_span(&mut self, facts: &Facts, adding: bool) {
        let owner = facts.owner.as_ref().filter(|owner| !owner.is_ambiguous);
        let mut next = owner.map(|owner| owner.span);
        while let Some(id) = next {
            let span = &mut self.spans[id];
            span.has_tensors |= facts.nature == Nature::Tensor;
            let is_in_use = facts.in_use_on().is_some() && facts.nature != Nature::Counted;
            for (gauge, counts) in [
                (&mut span.allocated, facts.allocated_on().is_some()),
                (&mut span.in_use, is_in_use),
            ] {
                if counts {
                    gauge.now = gauge.now.moved(facts.bytes, adding);
                    gauge.peak = gauge.peak.max(gauge.now);
                }
            }
            next = span.within.filter(|_| matches!(span.kind, SpanKind::Section { .. }));
        }
    }

    /// From now on the block is `heir`'s to answer for.
    pub(super) fn hand_over(&mut self, block: BlockId, heir: SpanId) {
        if let Some(held) = self.blocks.all.get_mut(&block).filter(|block| !block.settled) {
            let fresh =
                Owner { span: heir, phase: Phase::Setup, fixture: None, is_ambiguous: false };
            let owner = held.facts.owner.get_or_insert(fresh);
            self.spans[owner.span].blocks.remove(&block);
            owner.span = heir;
            self.spans[heir].blocks.insert(block);
        }
    }

    pub(super) fn end_span(&mut self, id: SpanId) {
        let span = &mut self.spans[id];
        if span.ended.is_some() {
            return;
        }
        span.ended = Some(self.now);
        self.boundaries += 1;
        for (device, card) in self.devices.iter() {
            let figures = span.figures.entry(device).or_default();
            (figures.after, figures.torch_after) = (card.held, card.torch);
        }
        let blocks = std::mem::take(&mut span.blocks);
        match (&span.kind, span.within) {
            (SpanKind::Section { checked: false }, Some(test)) => {
                blocks.into_iter().for_each(|block| self.hand_over(block, test));
            }
            _ => blocks.into_iter().for_each(|block| self.note_leftover(id, block, None)),
        }
        let pinning = self.spans[id].leftovers.iter().filter(|leftover| leftover.pins.is_some());
        let pinning: BTreeSet<_> = pinning.map(|leftover| leftover.facts.process).collect();
        pinning.into_iter().for_each(|process| self.note_fragments(process));
    }

    /// The open span's own blocks.
    pub fn blocks_in(&self, span: SpanId) -> impl Iterator<Item = &Facts> {
        self.spans[span].blocks.iter().filter_map(|block| Some(&self.blocks.all.get(block)?.facts))
    }
}
