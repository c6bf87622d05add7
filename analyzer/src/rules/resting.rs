//! What is worth listing whatever the tests did: contexts, idle caches and other tenants.

use gputrace_format::Overhead;

use super::{Finding, Reason};
use crate::ledger::Ledger;
use crate::units::Bytes;

/// `listed` are the spans' findings, which these must not repeat.
pub(super) fn find(ledger: &Ledger, listed: &[Finding]) -> Vec<Finding> {
    let covered =
        listed.iter().filter(|finding| finding.reason == Reason::Cache || finding.reason.fails());
    let covered: foldhash::HashSet<_> =
        covered.map(|finding| (finding.process, finding.device)).collect();
    let mut findings = Vec::new();
    for (id, process) in ledger.processes.iter() {
        for ((cause, (device, span, _)), made) in &process.calls.overheads {
            if *cause == Overhead::Context {
                let (process, device, span, stack) = (Some(id), *device, *span, made.stack);
                findings.push(Finding {
                    process,
                    device,
                    span,
                    stack,
                    ..Finding::new(Reason::Context)
                });
            }
        }
        for (&device, tally) in &process.tally.devices {
            let idle = tally.idle(process.tensors.are_visible());
            if idle != Bytes::ZERO && !covered.contains(&(Some(id), Some(device))) {
                let (process, device, holders) = (Some(id), Some(device), [(id, idle)].into());
                let stack = tally.cache_stack;
                findings.push(Finding {
                    process,
                    device,
                    holders,
                    stack,
                    bytes: idle,
                    ..Finding::new(Reason::Cache)
                });
            }
        }
    }
    for (&(pid, device), other) in
        ledger.watch.others.iter().filter(|(_, other)| !other.is_descendant)
    {
        let sentence = format!(
            "pid {pid} ({}), which is not part of this run, held up to {}.",
            other.name, other.peak
        );
        let words = Some((sentence, String::new()));
        findings.push(Finding {
            bytes: other.peak,
            pid: Some(pid),
            device: Some(device),
            words,
            ..Finding::new(Reason::Foreign)
        });
    }
    findings
}
