//! An engine's own pool that is full, and stays so.

use super::{Evidence, Finding, Reason};
use crate::analysis::Analysis;

pub(super) fn add(analysis: &Analysis, findings: &mut Vec<Finding>) {
    findings.extend(analysis.views.kv_caches.blockages().map(|blockage| Finding {
        span: blockage.filler,
        process: Some(blockage.process),
        stack: blockage.stack,
        ..Finding::new(Reason::PoolFull, Evidence::PoolFull(blockage.clone()))
    }));
}
