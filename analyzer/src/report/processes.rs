//! What each process held, by site, and the calls of its that left no block.

use std::cmp::Reverse;

use gputrace_format::{Overhead as Cause, Time};

use super::*;
use crate::ledger::{self, DeviceId, ProcessId, SiteId, SpanId, StackRef};

const OUT_OF_MEMORY: i32 = 2;

impl Builder<'_> {
    /// A log that was left behind by an exec, and has nothing to tell, is not listed.
    pub(super) fn processes(&self) -> Vec<Process> {
        let all = || self.ledger.processes.iter().filter(|(_, process)| !process.is_collector);
        let latest: foldhash::HashMap<_, _> =
            all().map(|(id, process)| (process.identity(), id)).collect();
        let listed = all().filter(|(id, process)| {
            latest[&process.identity()] == *id || process.last_change != Time(0)
        });
        listed.map(|(id, process)| self.process(id, process)).collect()
    }

    fn process(&self, id: ProcessId, process: &ledger::Process) -> Process {
        let (tally, calls) = (&process.tally, &process.calls);
        let ancestors = process.start.ancestors.iter();
        let devices = tally.devices.iter().map(|(&device, tally)| ProcessDevice {
            device: self.uuid(device),
            held_bytes: tally.held,
            peak_bytes: tally.peak,
            managed_bytes: tally.managed,
            cached_bytes: tally.cached,
            contexts: tally.contexts,
            overhead_bytes: self.ledger.watch.overheads.get(&(id, device)).copied(),
        });
        let overheads = calls.overheads.iter().map(|((cause, whence), made)| Overhead {
            cause: match cause {
                Cause::Context => "context",
                Cause::GreenContext => "green-context",
                Cause::Code => "code",
                Cause::Limit => "limit",
                Cause::Graph => "graph",
            },
            calls: self.calls(*whence, made.count, made.stack),
        });
        let failed_calls = calls.failures.iter().map(|((call, result, whence), made)| FailedCall {
            call: call.clone(),
            result: *result,
            out_of_memory: *result == OUT_OF_MEMORY,
            bytes: made.figures,
            calls: self.calls(*whence, made.count, made.stack),
        });
        let memory_queries = calls.queries.iter().map(|(whence, made)| MemoryQuery {
            free_bytes: made.figures.0,
            total_bytes: made.figures.1,
            calls: self.calls(*whence, made.count, made.stack),
        });
        let (sites, pinned_host_sites) =
            self.sites(process).into_iter().partition(|site| site.device.is_some());
        Process {
            pid: process.start.key.pid,
            parent_pid: process.start.ancestors.first().map_or(0, |parent| parent.key.pid),
            name: process.name.clone(),
            host: process.start.host.clone(),
            ancestors: ancestors
                .map(|ancestor| Ancestor { pid: ancestor.key.pid, name: ancestor.name.clone() })
                .collect(),
            started_by: process
                .started_by
                .as_ref()
                .filter(|by| !by.is_ambiguous)
                .map(|by| self.owner_name(by.span)),
            ended: process.ended.is_some(),
            held_bytes: tally.held,
            peak_bytes: tally.peak,
            pinned_host_bytes: tally.host,
            imported_bytes: tally.imported,
            devices: devices.collect(),
            sites,
            pinned_host_sites,
            overheads: overheads.collect(),
            failed_calls: failed_calls.collect(),
            memory_queries: memory_queries.collect(),
        }
    }

    fn sites(&self, process: &ledger::Process) -> Vec<Site> {
        let began = self.ledger.processes.values().next().map_or(Time(0), |first| first.first_seen);
        let sites = process.tally.sites.iter().map(|((_, device), site)| Site {
            device: device.map(|device| self.uuid(device)),
            held_bytes: site.held,
            bytes_at_peak: process.tally.at_peak(site),
            freed_with_context_bytes: site.dropped,
            held_allocations: site.live,
            total_allocations: site.made,
            thread: site.thread,
            first_seconds: site.first.since(began).as_secs_f64(),
            origin: self.origin(site.stack),
        });
        let mut sites: Vec<_> = sites.collect();
        sites.sort_by_key(|site| Reverse((site.held_bytes, site.bytes_at_peak)));
        sites
    }

    fn calls(
        &self,
        (device, span, _): (Option<DeviceId>, Option<SpanId>, SiteId),
        count: u64,
        stack: StackRef,
    ) -> Calls {
        let (device, test) =
            (device.map(|device| self.uuid(device)), span.and_then(|span| self.test_name(span)));
        Calls { device, test, count, origin: self.origin(stack) }
    }
}
