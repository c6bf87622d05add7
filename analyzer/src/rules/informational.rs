//! What is worth listing whatever the tests did: contexts, idle caches and other tenants.

use gputrace_format::Overhead;

use super::{Evidence, Finding, Reason};
use crate::analysis::Analysis;
use crate::units::Bytes;

/// A cache that a span's finding has covered is not listed again.
pub(super) fn add(Analysis { ledger, views, .. }: &Analysis, findings: &mut Vec<Finding>) {
    let covered = findings.iter().filter(|it| it.reason == Reason::Cache || it.reason.fails());
    let covered: foldhash::HashSet<_> = covered.map(|it| (it.process, it.device)).collect();
    for (id, _) in ledger.processes.iter() {
        let (process, account) = (Some(id), &ledger.blocks[id]);
        for (&(cause, (_, device, span, _)), made) in &views.calls.of(id).overheads {
            if cause == Overhead::Context {
                let finding = Finding::new(Reason::Context, Evidence::Context);
                findings.push(Finding { process, device, span, stack: made.stack, ..finding });
            }
        }
        for (device, tally) in account.tally.devices.iter() {
            let (device, bytes) = (Some(device), tally.idle(account.tensors.are_visible()));
            if bytes != Bytes::ZERO && !covered.contains(&(process, device)) {
                let finding = Finding::new(Reason::Cache, Evidence::IdleCache);
                findings.push(Finding {
                    process,
                    device,
                    bytes,
                    stack: tally.cache_stack,
                    ..finding
                });
            }
        }
    }
    for (&(pid, device), other) in views.samples.others.iter().filter(|(_, it)| !it.is_descendant) {
        let evidence = Evidence::Foreign { pid, name: other.name.clone() };
        let finding = Finding::new(Reason::Foreign, evidence);
        findings.push(Finding { bytes: other.peak, device: Some(device), ..finding });
    }
}
