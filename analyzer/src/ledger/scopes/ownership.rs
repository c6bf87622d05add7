//! What each change of a block means for the span that owns the block.

use gputrace_format::Phase;

use super::{Context, Owner, Scopes, Span, SpanKind};
use crate::ledger::{BlockId, BlockInfo, BlockKind, Blocks, Change, DeviceId, ProcessId};
use crate::ledger::{SpanId, Step, Torch};

impl Scopes {
    /// The live blocks that the open span answers for, oldest first.
    pub fn blocks_in<'a>(
        &'a self,
        blocks: &'a Blocks,
        span: SpanId,
    ) -> impl Iterator<Item = (BlockId, &'a BlockInfo)> {
        let listed = blocks.live_among(&self.spans[span].blocks).map(|(id, it)| (id, &it.info));
        listed.filter(move |(id, info)| self.answers_for(span, *id, info))
    }

    pub(super) fn answers_for(&self, id: SpanId, block: BlockId, info: &BlockInfo) -> bool {
        info.owner.is_some_and(|owner| owner.span == id) && !self.spans[id].taken.contains(&block)
    }

    #[inline(always)]
    pub(in crate::ledger) fn block_changed(&mut self, cx: &mut Context, change: &Change) {
        if self.version != 0 {
            self.account_for(cx, change);
        }
    }

    #[inline(always)]
    fn account_for(&mut self, cx: &mut Context, change: &Change) {
        let Change { block, ref info, step, held, resident } = *change;
        if let Some(device) = info.allocated_on() {
            let reached = self.peaks_reached.get(device);
            if reached.is_none_or(|it| held > it.peak || resident > it.resident_peak) {
                self.raise_figures(device, move |figures| {
                    figures.peak = figures.peak.max(held);
                    figures.resident_peak = figures.resident_peak.max(resident);
                });
            }
        }
        match step {
            Step::Made => self.list(cx, block, info.owner),
            Step::Freed { by, held } => {
                self.note_swept(cx, block, info);
                self.note_given_back(cx, info, by);
                if info.born <= self.latest_outliver {
                    self.seal_fates(cx, block, by, held);
                }
            }
            Step::Remapped => return self.wake(cx, block, *info),
            Step::CountedOut | Step::CountedIn | Step::Unmapped => {}
        }
        self.count(info, change.adds());
    }

    #[inline(always)]
    pub(in crate::ledger) fn raise_torch_peaks(&mut self, device: DeviceId, torch: Torch) {
        if self.peaks_reached.get(device).is_none_or(|it| torch.passes(it.torch_peak)) {
            self.raise_figures(device, move |figures| figures.torch_peak.raise(torch));
        }
    }

    /// Call this before anything that may open a span.
    pub(in crate::ledger) fn forget_peaks_reached(&mut self) {
        self.peaks_reached.clear();
    }

    #[inline(never)]
    fn raise_figures(&mut self, device: DeviceId, raise: impl Fn(&mut super::Figures)) {
        raise(self.peaks_reached.or_default(device));
        for runner in &self.active {
            for span in &self.runners[*runner].open {
                raise(self.spans[*span].figures.or_default(device));
            }
        }
    }

    #[inline(always)]
    fn list(&mut self, cx: &Context, block: BlockId, owner: Option<Owner>) {
        if let Some(owner) = owner {
            cx.blocks.list_in(&mut self.spans[owner.span].blocks, block);
        }
    }

    /// A section's allocations count in its test's peak too.
    #[inline(always)]
    fn count(&mut self, info: &BlockInfo, adds: bool) {
        let (Some(Owner { span, is_ambiguous: false, .. }), Some(_)) = (info.owner, info.device)
        else {
            return;
        };
        let mut next = Some(span);
        let is_in_use = info.in_use_on().is_some() && !matches!(info.kind, BlockKind::Counted(_));
        while let Some(id) = next {
            let span = &mut self.spans[id];
            span.has_tensors |= info.kind == BlockKind::Tensor;
            if info.allocated_on().is_some() {
                span.allocated.change(info.bytes, adds);
            }
            if is_in_use {
                span.in_use.change(info.bytes, adds);
            }
            next = span.within.filter(|_| matches!(span.kind, SpanKind::Section { .. }));
        }
    }

    #[inline(always)]
    fn note_given_back(&mut self, cx: &Context, info: &BlockInfo, by: ProcessId) {
        let own = info.owner.map(|owner| owner.span);
        if let (Some(device), Some(running)) =
            (info.in_use_on(), self.owner_by_id(by, cx.processes))
            && own != Some(running.span)
        {
            self.spans[running.span].give_back(info.process, device, info.bytes);
        }
        if let Some(own) = own
            && cx.stacks.digest(info.stack).has_caller
            && self.last_returned_in.or_default(info.stack).replace(own) != Some(own)
            && let span @ Span { ended: None, kind: SpanKind::Test, .. } = &mut self.spans[own]
        {
            span.returned_through.insert(cx.stacks[info.stack].approach.inner_frames);
        }
    }

    /// A tensor that was unmapped through the end of its test is then the doing of whoever maps it.
    fn wake(&mut self, cx: &mut Context, block: BlockId, info: BlockInfo) {
        let is_over = info.owner.is_some_and(|owner| self.spans[owner.span].ended.is_some());
        let was_judged = self.outlived.contains_key(&block);
        let waker = self.owner_now(&cx.processes[info.process]);
        let owner = if is_over && !was_judged { waker } else { info.owner };
        cx.blocks.set_owner(block, owner);
        if !(is_over && was_judged) {
            self.list(cx, block, owner);
        }
        self.count(&BlockInfo { owner, ..info }, true);
    }

    /// From now on `heir` answers for the block.
    pub(super) fn hand_over(&mut self, cx: &mut Context, block: BlockId, heir: SpanId) {
        let Some(held) = cx.blocks.get_live(block) else { return };
        let fresh = Owner { span: heir, phase: Phase::Setup, fixture: None, is_ambiguous: false };
        let owner = Some(Owner { span: heir, ..held.info.owner.unwrap_or(fresh) });
        cx.blocks.set_owner(block, owner);
        self.list(cx, block, owner);
    }
}
