//! PyTorch's cache at a failure, and caches that are mostly unused although nothing has failed.

use super::{Cause, Diagnosis};
use crate::analysis::Analysis;
use crate::ledger::ProcessId;
use crate::rules::{Evidence, Finding, Reason};
use crate::views::private_pools::PrivatePool;
use crate::views::shortages::Layout;

/// With no failure, a cache is shown once it leaves one part in this many of the card unused.
const WASTE: u64 = 8;

#[derive(Clone, Debug)]
pub struct Cache {
    pub process: ProcessId,
    pub layout: Layout,
    /// The pool that has `layout.empty`, where one is known.
    pub pool: Option<PrivatePool>,
}

impl Cache {
    /// By the time that PyTorch fails, it has given back each empty segment that it may.
    pub(super) fn at_failure(analysis: &Analysis, oom: &Diagnosis, layout: &Layout) -> Self {
        let (pools, process) = (&analysis.views.private_pools, oom.call.process);
        let pool = layout.empty.and_then(|it| pools.of_segment(process, it.born, oom.call.at));
        Self { process, layout: layout.clone(), pool }
    }
}

/// `failures` that have fragmentation as their cause say the same already. A test's cache is that
/// test's finding.
pub(super) fn fragmented(analysis: &Analysis, failures: &[Finding]) -> Vec<Finding> {
    let Analysis { ledger, views, .. } = analysis;
    let worst = views.shortages.bloat.worst.iter().filter(|((process, device), layout)| {
        let has_failed = failures.iter().any(|it| {
            (it.process, it.device) == (Some(*process), Some(*device))
                && it.reason == Reason::Oom(Cause::Fragmentation)
        });
        let mut runners =
            ledger.processes[*process].lineage().filter_map(|it| ledger.scopes.runner_of(it));
        layout.pinned_by_small_tensors().0 >= ledger.devices[*device].total.0 / WASTE
            && !has_failed
            && !runners.any(|runner| runner.is_pytest)
    });
    let finding = |(&(process, device), layout): (_, &Layout)| {
        // Without a failure, PyTorch has had no reason to give back its empty segments.
        let cache = Cache { process, layout: Layout { empty: None, ..layout.clone() }, pool: None };
        Finding {
            bytes: layout.unused,
            process: Some(process),
            device: Some(device),
            stack: layout.pins.first().map(|pin| pin.stack).unwrap_or_default(),
            ..Finding::new(Reason::Fragmented, Evidence::Fragmented(cache.into()))
        }
    };
    worst.map(finding).collect()
}
