//! Caches that sat idle while another process was refused: the worst moment of each.

use std::collections::BTreeMap;

use super::{Evidence, Finding, Reason};
use crate::analysis::Analysis;
use crate::units::Bytes;
use crate::views::shortages::{Failure, Use};

pub(super) fn add(Analysis { views, .. }: &Analysis, findings: &mut Vec<Finding>) {
    let mut worst = BTreeMap::<_, (Bytes, &Failure)>::new();
    for failure in views.shortages.failures.iter() {
        let mut idle = BTreeMap::<_, Bytes>::new();
        for holding in &failure.scene.holdings {
            let is_cache = matches!(holding.usage, Use::TorchCache | Use::DriverCache);
            if is_cache && holding.process != failure.call.process {
                *idle.entry((holding.process, failure.call.device)).or_default() += holding.bytes;
            }
        }
        idle.retain(|_, bytes| *bytes >= failure.wanted.min(Bytes::GIB));
        for (cache, bytes) in idle {
            if worst.get(&cache).is_none_or(|(known, _)| bytes > *known) {
                worst.insert(cache, (bytes, failure));
            }
        }
    }
    for ((id, device), (bytes, &Failure { call, wanted, .. })) in worst {
        let finding =
            Finding::new(Reason::Starving, Evidence::Starving { victim: call.process, wanted });
        let span = call.owner.map(|owner| owner.span);
        findings.push(Finding { bytes, span, process: Some(id), device, ..finding });
    }
}
