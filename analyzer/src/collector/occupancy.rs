//! What a schedule asks: who holds each card now, and whether other workers starved a test.

use std::time::Duration;

use gputrace_format::Time;
use serde::{Deserialize, Serialize};

use super::server::Collector;
use crate::engines::CONTEXT;
use crate::host::key_of;
use crate::ledger::{DeviceId, Process, Runner};
use crate::rules::oom::{self, Who};
use crate::units::Bytes;

/// A sample that falls between a call and its record has memory that nothing explains. Such memory
/// counts as a tenant's once it has lasted this long.
const LASTING: Duration = Duration::from_millis(300);

#[derive(Debug, Serialize, Deserialize)]
pub struct Occupancy {
    pub uuid: [u8; 16],
    /// Held by tenants, by the driver itself, and by processes that tests have left behind.
    pub others: Bytes,
    /// Held by processes that have ended, or that may yet end within the wait.
    pub leaving: Bytes,
    /// For each worker that was asked about: what it and its children hold, and whether it has a
    /// context of its own.
    pub workers: Vec<(Bytes, bool)>,
}

impl Collector {
    /// `context` is what a context is taken to cost where no sample says more.
    pub(super) fn occupancy(
        &self,
        device: DeviceId,
        workers: &[u32],
        exiting: &[u32],
        context: Bytes,
    ) -> Occupancy {
        let (ledger, samples) = (&self.analysis.ledger, &self.analysis.views.samples);
        let identities = Vec::from_iter(workers.iter().map(|pid| (self.domain, key_of(*pid))));
        let is_recent = |time: Time| Time::now().since(time) < self.analysis.policies.default.wait;
        let mut found = Occupancy {
            uuid: ledger.devices[device].uuid,
            others: Bytes::ZERO,
            leaving: Bytes::ZERO,
            workers: vec![(Bytes::ZERO, false); workers.len()],
        };
        let (mut contexts, mut of_the_dead) = (Bytes::ZERO, ledger.blocks.card(device).resident());
        for (id, process) in ledger.processes.living() {
            let Some(tally) = ledger.blocks[id].tally.devices.get(device) else { continue };
            let sampled = samples.overheads.get(&(id, device)).copied().unwrap_or_default();
            let overhead = if tally.contexts > 0 { sampled.max(context) } else { Bytes::ZERO };
            let bytes = tally.resident() + overhead;
            contexts += overhead;
            of_the_dead -= tally.held - tally.managed;
            let worker =
                process.lineage().find_map(|it| identities.iter().position(|own| *own == it));
            let is_worker = identities.contains(&process.identity());
            match (self.due_since(process).filter(|_| !is_worker), worker) {
                _ if exiting.contains(&process.start.key.pid) => found.leaving += bytes,
                (Some(due), _) if is_recent(due) => found.leaving += bytes,
                (None, Some(worker)) => {
                    found.workers[worker].0 += bytes;
                    found.workers[worker].1 |= is_worker && tally.contexts > 0;
                }
                _ => found.others += bytes,
            }
        }
        let returning =
            samples.returning(device, Time::now()).filter(|(_, it)| is_recent(it.since));
        found.leaving += returning.map(|(_, awaited)| awaited.bytes + context).sum();
        // A process writes its exit into its log a moment before the driver ends its contexts.
        let is_exiting = |process: &&Process| {
            let tally = ledger.blocks[process.id].tally.devices.get(device);
            process.ended.is_some_and(is_recent)
                && process.exec_began.is_none()
                && tally.is_some_and(|it| it.contexts > 0 && it.resident() == Bytes::ZERO)
                && !self.ends.has_ended(process.start.key)
        };
        found.leaving += ledger.processes.values().filter(is_exiting).map(|_| context).sum();
        found.others += of_the_dead + self.outside_the_books(device, contexts);
        if found.leaving > Bytes::ZERO {
            self.sampler.soon();
        }
        found
    }

    /// When the test or fixture that started the process ended, if it has.
    fn due_since(&self, process: &Process) -> Option<Time> {
        let scopes = &self.analysis.ledger.scopes;
        scopes[scopes.outermost(process.started_by?.span)].ended
    }

    fn outside_the_books(&self, device: DeviceId, contexts: Bytes) -> Bytes {
        let samples = &self.analysis.views.samples;
        let balances = samples.balances.get(&device).map_or(&[][..], Vec::as_slice);
        let old = balances.partition_point(|(at, _)| Time::now().since(*at) > LASTING);
        let each = balances[old.saturating_sub(1)..].iter().map(|(_, it)| {
            // In a container, NVML's pids may not be ours, and then no context is explained.
            let is_matched =
                it.unmatched == Bytes::ZERO && !samples.without_holders.contains(&device);
            it.total - it.free - it.traced - if is_matched { it.overhead } else { contexts }
        });
        let foreign = balances.last().map(|(_, last)| last.foreign);
        each.min().max(foreign).unwrap_or_default()
    }

    /// Whether the open test ran out of memory that it may get with the card to itself.
    pub(super) fn is_starved(&self, runner: &Runner) -> bool {
        let (ledger, Some(test)) = (&self.analysis.ledger, runner.test()) else { return false };
        let needs = &self.analysis.views.needs;
        let worker_of =
            |process: &Process| process.lineage().find(|it| needs.seats.contains_key(it));
        let ours = ledger.processes.latest(runner.identity).and_then(worker_of);
        let is_neighbours =
            |process: &Process| worker_of(process).is_some_and(|it| Some(it) != ours);
        oom::find(&self.analysis, Some(test)).iter().any(|found| {
            let Some((failure, device)) = found.oom().zip(found.device) else { return false };
            let shares = failure.tally.shares.iter().filter(|share| {
                matches!(share.who, Who::Traced(id) if is_neighbours(&ledger.processes[id]))
            });
            let contexts = ledger.processes.living().filter(|(id, process)| {
                is_neighbours(process) && ledger.blocks[*id].tally.devices.get(device).is_some()
            });
            let theirs =
                shares.map(|share| share.bytes).chain(contexts.map(|_| CONTEXT)).sum::<Bytes>();
            let lack = failure.wanted - failure.tally.free;
            !failure.overlapped.is_empty() || (theirs > Bytes::ZERO && lack <= theirs)
        })
    }
}
