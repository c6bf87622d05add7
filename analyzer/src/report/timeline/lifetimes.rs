//! When each process lived, who started it, and whether it lasted until the end of the run.

use foldhash::HashMap;
use gputrace_format::Time;

use super::Lifetime;
use super::build::Positions;
use crate::ledger::{Process, ProcessId, SpanKind};
use crate::report::Builder;
use crate::units::Bytes;
use crate::views::timeline::Timeline;

impl Builder<'_> {
    pub(super) fn lifetimes(
        &self,
        view: &Timeline,
        listed: &[ProcessId],
        positions: &Positions,
    ) -> Vec<Lifetime> {
        let processes = || listed.iter().map(|id| &self.ledger.processes[*id]);
        let latest: HashMap<_, _> =
            processes().map(|process| process.identity()).zip(0..).collect();
        let spans = self.ledger.scopes.spans().filter(|(_, span)| span.kind != SpanKind::Import);
        let tests_ended = spans.map(|(_, span)| span.ended.unwrap_or(span.began)).max();
        let is_last = |ended: &Time| view.cards.values().all(|it| it.last_allocation <= *ended);
        let run_ended = tests_ended.filter(is_last);
        let lifetimes = processes().map(|process| {
            let has_lasted = self.has_lasted(view, process, tests_ended);
            let [at_last_record, _] = self.ledger.blocks[process.id].at_end().map(|it| it.held);
            let after_tests = view.after_tests.of(process.id);
            let freed_after = run_ended.filter(|_| has_lasted && after_tests > at_last_record);
            let starter = process.started_by.as_ref().filter(|by| !by.is_ambiguous);
            Lifetime {
                pid: process.start.key.pid,
                name: process.name.clone(),
                parent: process
                    .lineage()
                    .skip(1)
                    .find_map(|ancestor| latest.get(&ancestor).copied()),
                started_by: positions.interval(starter.map(|by| by.span)),
                from: self.seconds(process.start.born.min(process.first_seen)),
                to: process.ended.map(|ended| self.seconds(ended)),
                has_lasted,
                final_bytes: match freed_after {
                    Some(_) => after_tests,
                    None if has_lasted => at_last_record,
                    None => Bytes::ZERO,
                },
                final_seconds: freed_after.map(|time| self.seconds(time)),
            }
        });
        lifetimes.collect()
    }

    /// Those that last on one GPU were all alive at its last allocation, so they fit on it together.
    fn has_lasted(&self, view: &Timeline, process: &Process, tests_ended: Option<Time>) -> bool {
        let Some(ended) = process.ended else { return true };
        // A worker that has no more tests to run ends before the others do.
        let is_runner = self.ledger.scopes.runner_of(process.identity()).is_some();
        let [tally, _] = self.ledger.blocks[process.id].at_end();
        let held_on = tally.devices.iter().filter(|(_, on)| on.held != Bytes::ZERO);
        let allocations = held_on.filter_map(|(id, _)| Some(view.cards.get(id)?.last_allocation));
        allocations.chain(tests_ended.filter(|_| !is_runner)).all(|time| time <= ended)
    }
}
