//! What the plugin found to refer to a test's blocks and processes.

use std::collections::HashSet;
use std::sync::Arc;

use gputrace_format::Phase;

use super::{Context, Owner, Scopes};
use crate::ledger::{BlockId, BlockInfo, Process, RunnerId, SpanId};

impl Scopes {
    /// The test answers for the growth, and the fixture for giving it back.
    pub(super) fn keep(
        &mut self,
        cx: &mut Context,
        test: SpanId,
        key: &str,
        numbers: &HashSet<u64>,
    ) {
        let Some(&fixture) = self.runner_of_span(test).fixtures.get(key) else { return };
        let blocks = self.take_own_blocks(cx, test, numbers);
        self.note_leftovers(cx, test, &blocks, Some(fixture));
        let owner =
            Owner { span: fixture, phase: Phase::Setup, fixture: None, is_ambiguous: false };
        self.hand_over_processes(cx, test, numbers, Some(owner));
    }

    /// A fixture may refer to any of these, so the test is not blamed for them.
    pub(super) fn note_unsearched(
        &mut self,
        cx: &mut Context,
        test: SpanId,
        numbers: &HashSet<u64>,
    ) {
        self.take_own_blocks(cx, test, numbers);
        self.hand_over_processes(cx, test, numbers, None);
    }

    fn hand_over_processes(
        &self,
        cx: &mut Context,
        test: SpanId,
        pids: &HashSet<u64>,
        owner: Option<Owner>,
    ) {
        for id in cx.processes.living_ids() {
            if self.pids_within(test, &cx.processes[id]).any(|pid| pids.contains(&pid.into())) {
                cx.processes.edit(id).started_by = owner;
            }
        }
    }

    /// If the span started the process: its pid, and those of its ancestors below the runner.
    pub fn pids_within<'a>(
        &self,
        span: SpanId,
        process: &'a Process,
    ) -> impl Iterator<Item = u32> + use<'a> {
        let runner = self.runner_of_span(span).identity;
        let is_within = process.started_by.is_some_and(|starter| starter.span == span)
            && process.descends_from(runner);
        let below = process.lineage().take_while(move |identity| is_within && *identity != runner);
        below.map(|(_, key)| key.pid)
    }

    pub(super) fn note_traceback(&mut self, cx: &Context, test: SpanId, addresses: &HashSet<u64>) {
        let first = self.spans[test].leftovers.len();
        let blocks = self.take_own_blocks(cx, test, addresses);
        self.note_leftovers(cx, test, &blocks, None);
        for leftover in &mut self.spans[test].leftovers[first..] {
            leftover.is_in_traceback = true;
        }
    }

    fn take_own_blocks(
        &mut self,
        cx: &Context,
        test: SpanId,
        addresses: &HashSet<u64>,
    ) -> Vec<BlockId> {
        let runner = self.runner_of_span(test).identity;
        let own = self.blocks_in(cx.blocks, test).filter(|(_, info)| {
            cx.processes[info.process].identity() == runner
                && info.in_use_on().is_some()
                && addresses.contains(&info.address)
        });
        let own: Vec<_> = own.map(|(block, _)| block).collect();
        self.spans[test].taken.extend(&own);
        own
    }

    pub(super) fn explain(
        &mut self,
        cx: &Context,
        id: RunnerId,
        addresses: &HashSet<u64>,
        text: Arc<str>,
    ) {
        let is_meant = |info: &BlockInfo| {
            addresses.contains(&info.address)
                && cx.processes[info.process].identity() == self.runners[id].identity
        };
        for (&block, entries) in &self.outlived {
            if cx.blocks.get_live(block).is_some_and(|block| is_meant(&block.info)) {
                for &(span, index) in entries {
                    self.spans[span].leftovers[index].explanation = Some(text.clone());
                }
            }
        }
    }
}
