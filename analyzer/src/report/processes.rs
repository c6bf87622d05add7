//! What each process held, by site, and the calls of its that left no block.

use std::cmp::Reverse;

use gputrace_format::{OUT_OF_MEMORY, Overhead as Cause, Time};

use super::cards::torch_use;
use super::*;
use crate::ledger::{self, CallSite, ProcessId, StackRef, Tally};
use crate::views::fragments;

const PINNING_TENSORS: usize = 3;

impl Builder<'_> {
    /// A log that was left behind by an exec, and has nothing to tell, is not listed.
    pub(super) fn listed_processes(&self) -> Vec<ProcessId> {
        let all = || self.ledger.processes.iter().filter(|(_, process)| !process.is_collector);
        let latest: foldhash::HashMap<_, _> =
            all().map(|(id, process)| (process.identity(), id)).collect();
        let listed = all().filter(|(id, process)| {
            latest[&process.identity()] == *id || process.last_change != Time(0)
        });
        listed.map(|(id, _)| id).collect()
    }

    pub(super) fn processes(&self) -> Vec<Process> {
        let listed = self.listed_processes().into_iter();
        listed.map(|id| self.process(id, &self.ledger.processes[id])).collect()
    }

    fn process(&self, id: ProcessId, process: &ledger::Process) -> Process {
        let (account, calls) = (&self.ledger.blocks[id], self.views.calls.of(id));
        let ([tally, tensor_tally], tensors) = (account.at_end(), &account.tensors);
        let ancestors = process.start.ancestors.iter();
        let devices = tally.devices.iter().map(|(device, tally)| ProcessDevice {
            device: self.uuid(device),
            held_bytes: tally.held,
            peak_bytes: tally.peak,
            managed_bytes: tally.managed,
            cached_bytes: tally.cached,
            contexts: tally.contexts,
            overhead_bytes: self.views.samples.overheads.get(&(id, device)).copied(),
            pytorch: torch_use(tally.torch, tally.torch_peak).filter(|_| !tensors.was_given_up),
            pytorch_peak: torch_use(tally.torch_peak, tally.torch_peak)
                .filter(|_| !tensors.was_given_up),
            pytorch_peak_composition: (self.views.peaks.of(id, device))
                .filter(|_| !tensors.was_given_up)
                .and_then(oom::Composition::of),
        });
        let overheads = calls.overheads.iter().map(|((cause, site), made)| Overhead {
            cause: match cause {
                Cause::Context => "context",
                Cause::GreenContext => "green-context",
                Cause::Code => "code",
                Cause::Limit => "limit",
                Cause::Graph => "graph",
            },
            calls: self.calls(*site, made.count, made.stack),
        });
        let failed_calls =
            calls.failures.iter().map(|((call, result, retried, site), made)| FailedCall {
                call: call.clone(),
                result: *result,
                out_of_memory: *result == OUT_OF_MEMORY,
                retried: *retried,
                bytes: made.figures,
                calls: self.calls(*site, made.count, made.stack),
            });
        let memory_queries = calls.queries.iter().map(|(site, made)| MemoryQuery {
            free_bytes: made.figures.0,
            total_bytes: made.figures.1,
            calls: self.calls(*site, made.count, made.stack),
        });
        let (sites, pinned_host_sites) =
            self.sites(tally).into_iter().partition(|site| site.device.is_some());
        Process {
            run: 0,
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
            tensor_sites: self.sites(tensor_tally),
            kept_by: self.kept_by(id),
            fragments: self
                .views
                .fragments
                .worst(self.ledger, id)
                .into_iter()
                .map(|fragment| self.fragment(fragment))
                .collect(),
            overheads: overheads.collect(),
            failed_calls: failed_calls.collect(),
            memory_queries: memory_queries.collect(),
        }
    }

    fn fragment(&self, mut fragment: fragments::Fragment) -> Fragment {
        fragment.tensors.sort_by_key(|(bytes, _)| Reverse(*bytes));
        let largest = fragment.tensors.iter().take(PINNING_TENSORS);
        Fragment {
            device: fragment.device.map(|device| self.uuid(device)),
            segment_bytes: fragment.segment,
            unused_bytes: fragment.idle,
            tensor_count: fragment.tensors.len(),
            tensors: largest
                .map(|&(bytes, stack)| Tensor { bytes, origin: self.origin(stack) })
                .collect(),
        }
    }

    fn sites(&self, tally: &Tally) -> Vec<Site> {
        let sites = tally.sites().map(|(device, site)| Site {
            device: device.map(|device| self.uuid(device)),
            held_bytes: site.held,
            bytes_at_peak: tally.at_peak(site),
            freed_with_context_bytes: site.dropped,
            held_allocations: site.live,
            total_allocations: site.made,
            is_pytorch: self.ledger.stacks[site.stack].library == Some(ledger::Library::PyTorch),
            thread: site.thread,
            first_seconds: self.seconds(site.first),
            origin: self.origin(site.stack),
        });
        let mut sites: Vec<_> = sites.collect();
        sites.sort_by_key(|site| Reverse((site.held_bytes, site.bytes_at_peak)));
        sites
    }

    fn calls(&self, (_, device, span, _): CallSite, count: u64, stack: StackRef) -> Calls {
        let (device, test) =
            (device.map(|device| self.uuid(device)), span.and_then(|span| self.test_name(span)));
        Calls { device, test, count, origin: self.origin(stack) }
    }
}
