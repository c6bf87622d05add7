//! An engine's own pool that is full, and stays so.

use super::{Finding, Reason};
use crate::ledger::Ledger;

pub(super) fn find(ledger: &Ledger) -> impl Iterator<Item = Finding> {
    ledger.kv_caches.blockages().map(|blockage| Finding {
        span: blockage.filler,
        process: Some(blockage.process),
        stack: blockage.stack,
        blockage: Some(blockage.clone()),
        ..Finding::new(Reason::PoolFull)
    })
}
