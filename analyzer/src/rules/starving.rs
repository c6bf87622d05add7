//! Caches that sat idle while another process was refused: the worst moment of each.

use std::collections::BTreeMap;

use super::{Finding, Reason};
use crate::ledger::Ledger;
use crate::ledger::shortage::{Failure, Use};
use crate::units::Bytes;

const FIX: &str =
    "have that process give it back first, with torch.cuda.empty_cache() or by trimming its pool";

pub(super) fn find(ledger: &Ledger) -> impl Iterator<Item = Finding> {
    let mut worst = BTreeMap::<_, (Bytes, &Failure)>::new();
    for failure in ledger.shortages.failures.iter() {
        let mut idle = BTreeMap::<_, Bytes>::new();
        for holding in &failure.scene.holdings {
            let is_cache = matches!(holding.usage, Use::TorchCache | Use::DriverCache);
            if is_cache && holding.process != failure.call.process {
                *idle.entry((holding.process, failure.call.device)).or_default() += holding.bytes;
            }
        }
        idle.retain(|_, bytes| *bytes >= failure.wanted.min(Bytes::GIB));
        for (place, bytes) in idle {
            if worst.get(&place).is_none_or(|(known, _)| bytes > *known) {
                worst.insert(place, (bytes, failure));
            }
        }
    }
    worst.into_iter().map(|((id, device), (bytes, Failure { call, wanted, .. }))| {
        let (holder, victim) = (&ledger.processes[id], &ledger.processes[call.process]);
        let span = call.owner.as_ref().map(|owner| owner.span);
        let during = span.map(|span| format!(" during {}", ledger.spans[span].name));
        let sentence = format!(
            "{bytes} sat unused in the cache of {holder} when {victim} was refused {wanted}{}.",
            during.unwrap_or_default()
        );
        Finding {
            bytes,
            span,
            process: Some(id),
            device,
            holders: [(id, bytes)].into(),
            words: Some((sentence, FIX.to_owned())),
            ..Finding::new(Reason::Starving)
        }
    })
}
