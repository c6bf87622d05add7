//! What the plugin found to refer to a test's blocks and processes.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use gputrace_format::Phase;

use super::ids::{BlockId, RunnerId};
use super::{Facts, Ledger, Owner, Process, SpanId};

impl Ledger {
    /// The test answers for the growth, and the fixture for giving it back.
    pub(super) fn keep(&mut self, test: SpanId, key: &str, numbers: &HashSet<u64>) {
        let Some(&fixture) = self.runners[self.spans[test].runner].fixtures.get(key) else {
            return;
        };
        for block in self.take_own_blocks(test, numbers) {
            self.note_leftover(test, block, Some(fixture));
        }
        for id in self.living.clone() {
            if self.pids_within(test, &self.processes[id]).any(|pid| numbers.contains(&pid.into()))
            {
                self.processes[id].started_by = Some(Owner {
                    span: fixture,
                    phase: Phase::Setup,
                    fixture: None,
                    is_ambiguous: false,
                });
            }
        }
    }

    /// If the span started the process: its pid, and those of its ancestors below the runner.
    pub fn pids_within<'a>(
        &self,
        span: SpanId,
        process: &'a Process,
    ) -> impl Iterator<Item = u32> + 'a {
        let runner = self.runners[self.spans[span].runner].identity;
        let is_within = process.started_by.as_ref().is_some_and(|starter| starter.span == span)
            && process.line().any(|identity| identity == runner);
        process
            .line()
            .take_while(move |identity| is_within && *identity != runner)
            .map(|(_, key)| key.pid)
    }

    pub(super) fn note_traceback(&mut self, test: SpanId, addresses: &HashSet<u64>) {
        let first = self.spans[test].leftovers.len();
        for block in self.take_own_blocks(test, addresses) {
            self.note_leftover(test, block, None);
        }
        self.spans[test].leftovers[first..]
            .iter_mut()
            .for_each(|leftover| leftover.is_in_traceback = true);
    }

    fn take_own_blocks(&mut self, test: SpanId, addresses: &HashSet<u64>) -> BTreeSet<BlockId> {
        let runner = self.runners[self.spans[test].runner].identity;
        let (taken, left) =
            std::mem::take(&mut self.spans[test].blocks).into_iter().partition(|block| {
                self.blocks.all.get(block).map(|block| &block.facts).is_some_and(|facts| {
                    self.processes[facts.process].identity() == runner
                        && facts.in_use_on().is_some()
                        && addresses.contains(&facts.address)
                })
            });
        self.spans[test].blocks = left;
        taken
    }

    pub(super) fn explain(&mut self, id: RunnerId, addresses: &HashSet<u64>, text: Arc<str>) {
        let is_meant = |facts: &Facts| {
            addresses.contains(&facts.address)
                && self.processes[facts.process].identity() == self.runners[id].identity
        };
        for block in self.blocks.all.values().filter(|block| is_meant(&block.facts)) {
            for &(span, index) in &block.leftovers {
                self.spans[span].leftovers[index].explanation = Some(text.clone());
            }
        }
    }
}
