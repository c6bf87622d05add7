//! Blocks that outlived their span, and what became of them. The rules read little else.

use std::sync::Arc;

use foldhash::HashMap;
use gputrace_format::Time;

use super::history::Standing;
use super::{Context, Owner, Scopes};
use crate::ledger::{BlockId, BlockInfo, BlockKind, ProcessId, Processes, SpanId};
use crate::run::Sweep;
use crate::units::Bytes;

pub struct Leftover {
    pub info: BlockInfo,
    /// The living processes that held it when its span ended.
    pub holders: Vec<ProcessId>,
    pub fate: Fate,
    pub standing: Standing,
    /// The open fixture whose value refers to it.
    pub kept_by: Option<SpanId>,
    /// A frame of its test's exception refers to it.
    pub is_in_traceback: bool,
    /// For a tensor, the size of its segment and the idle part of that.
    pub segment: Option<(Bytes, Bytes)>,
    /// What the gate found to hold it.
    pub explanation: Option<Arc<str>>,
}

pub enum Fate {
    Held,
    Released(Release),
    /// The gate freed it, just before its span ended.
    Swept(Sweep),
    /// Its holder's log says nothing of it after that time.
    Unknown(Time),
}

#[derive(Clone)]
pub struct Release {
    /// It was gone by `at`, and still there at `held`. A kill leaves a gap between them.
    pub at: Time,
    pub held: Time,
    /// A wide fixture was finishing, or might have been.
    pub with_fixture: bool,
    /// It was never freed, but went when its holder ended.
    pub with_process: bool,
    /// Python was collecting garbage.
    pub by_collection: bool,
    /// The span that was running in the process that freed it.
    pub during: Option<SpanId>,
}

impl Scopes {
    pub(super) fn note_leftovers(
        &mut self,
        cx: &Context,
        id: SpanId,
        blocks: &[BlockId],
        kept_by: Option<SpanId>,
    ) {
        let mut idle_parts = HashMap::default();
        for &block in blocks {
            let Some(held) = cx.blocks.get_live(block) else { continue };
            let (mut info, tensors) = (held.info, &cx.blocks[held.info.process].tensors);
            let mut idle = |segment: &BlockInfo| {
                let key = (segment.process, segment.extent());
                *idle_parts.entry(key).or_insert_with(|| tensors.idle(segment))
            };
            // A segment's tensors answer for themselves, so only the rest of the segment is left.
            if info.is_segment() && tensors.are_visible() {
                (info.bytes, info.kind) = (idle(&info), BlockKind::Cache);
            }
            let is_empty = info.kind == BlockKind::Cache && info.bytes == Bytes::ZERO;
            if info.device.is_none() || info.kind == BlockKind::External || is_empty {
                continue;
            }
            let segment = (info.kind == BlockKind::Tensor).then(|| cx.blocks.segment_of(&info));
            let mut holders: Vec<_> = held.living_holders(cx.processes).collect();
            holders.sort_unstable();
            holders.dedup();
            let leftover = Leftover {
                standing: self.enter_in_history(cx, id, &info),
                kept_by,
                segment: segment.flatten().map(|segment| (segment.bytes, idle(segment))),
                ..Leftover::new(info, holders, Fate::Held)
            };
            let leftovers = &mut self.spans[id].leftovers;
            self.outlived.entry(block).or_default().push((id, leftovers.len()));
            self.latest_outliver = self.latest_outliver.max(info.born);
            leftovers.push(leftover);
        }
    }

    /// The block has been freed. If the gate's sweep did that, the block's span has still left it.
    #[inline(always)]
    pub(super) fn note_swept(&mut self, cx: &Context, block: BlockId, info: &BlockInfo) {
        if let Some(Owner { span, .. }) = info.owner
            && let Some(sweep) = self.runner_of_span(span).sweep
        {
            self.leave_swept(cx, span, block, *info, sweep);
        }
    }

    #[cold]
    fn leave_swept(
        &mut self,
        cx: &Context,
        own: SpanId,
        block: BlockId,
        info: BlockInfo,
        sweep: Sweep,
    ) {
        let (runner, info) = (self.runner_of_span(own), &info);
        if info.in_use_on().is_some()
            && cx.processes[info.process].identity() == runner.identity
            && self.spans[own].ended.is_none()
            && self.answers_for(own, block, info)
        {
            let leftover = Leftover::new(*info, vec![info.process], Fate::Swept(sweep));
            self.spans[own].leftovers.push(leftover);
        }
    }

    /// The block has been freed. The process `by` let go of it last, and surely held it at `held`.
    #[inline(never)]
    pub(super) fn seal_fates(&mut self, cx: &Context, block: BlockId, by: ProcessId, held: Time) {
        let Some(entries) = self.outlived.remove(&block) else { return };
        let process = &cx.processes[by];
        let with_process = process.ended.is_some();
        for (id, index) in entries {
            let runner = self.runner_of_span(id);
            let is_collecting =
                process.is_collecting_garbage || runner.sweep == Some(Sweep::Garbage);
            let release = Release {
                at: cx.now,
                held,
                with_process,
                by_collection: is_collecting && !with_process,
                during: self.owner_now(process).filter(|_| !with_process).map(|owner| owner.span),
                with_fixture: runner.may_be_ending_fixture(),
            };
            let leftover = &mut self.spans[id].leftovers[index];
            let is_lost = process.lost
                || (leftover.info.kind == BlockKind::Tensor && cx.blocks[by].tensors.was_given_up);
            leftover.fate = if is_lost { Fate::Unknown(held) } else { Fate::Released(release) };
            self.leave_history(id, index);
        }
    }
}

impl Leftover {
    fn new(info: BlockInfo, holders: Vec<ProcessId>, fate: Fate) -> Self {
        let (standing, kept_by, is_in_traceback, segment, explanation) = Default::default();
        Self { info, holders, fate, standing, kept_by, is_in_traceback, segment, explanation }
    }

    /// The last time at which it is known to have been held.
    pub fn last_held(&self, processes: &Processes) -> Time {
        match &self.fate {
            Fate::Released(release) => release.held,
            Fate::Unknown(held) => *held,
            _ => {
                let living = self
                    .holders
                    .iter()
                    .map(|id| &processes[*id])
                    .filter(|process| process.ended.is_none());
                living.map(|process| process.last_seen).max().unwrap_or_default()
            }
        }
    }

    pub fn release(&self) -> Option<&Release> {
        if let Fate::Released(release) = &self.fate { Some(release) } else { None }
    }

    /// Whether nothing had shown it gone by `time`.
    pub fn outlived(&self, time: Time) -> bool {
        matches!(self.fate, Fate::Held) || self.release().is_some_and(|release| release.at > time)
    }
}
