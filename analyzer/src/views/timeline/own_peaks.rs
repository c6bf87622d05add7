//! The most that each span's own allocations held at once on each GPU. The ledger has that figure
//! only for all GPUs together.

use crate::ledger::{BlockInfo, BlockKind, DeviceId, IdMap, Ledger, SpanId, SpanKind};
use crate::units::Bytes;

#[derive(Default)]
pub struct OwnPeaks(IdMap<SpanId, IdMap<DeviceId, Own>>);

#[derive(Default)]
struct Own {
    allocated: Gauge,
    /// The same, with tensors in the place of PyTorch's segments.
    in_use: Gauge,
    has_tensors: bool,
}

#[derive(Default)]
struct Gauge {
    now: Bytes,
    peak: Bytes,
}

impl Gauge {
    #[inline]
    fn change(&mut self, bytes: Bytes, adds: bool) {
        self.now = self.now.moved(bytes, adds);
        self.peak = self.peak.max(self.now);
    }
}

impl OwnPeaks {
    pub fn of(&self, ledger: &Ledger, span: SpanId, device: DeviceId) -> Bytes {
        let Some(own) = self.0.get(span).and_then(|on| on.get(device)) else { return Bytes::ZERO };
        let gauge = if own.has_tensors { &own.in_use } else { &own.allocated };
        // The ledger stops counting a tensor that a sleeping engine unmaps, and tells no view.
        gauge.peak.min(ledger.scopes[span].peak())
    }

    /// Counts an allocation or a tensor in or out. A section's count in its test's peak too.
    #[inline]
    pub(super) fn count(&mut self, ledger: &Ledger, info: &BlockInfo, on: DeviceId, adds: bool) {
        let mut next = info.owner.filter(|owner| !owner.is_ambiguous).map(|owner| owner.span);
        while let Some(id) = next {
            let (own, span) = (self.0.or_default(id).or_default(on), &ledger.scopes[id]);
            match info.kind {
                BlockKind::Tensor => own.has_tensors = true,
                _ => own.allocated.change(info.bytes, adds),
            }
            if info.is_in_use() {
                own.in_use.change(info.bytes, adds);
            }
            next = span.within.filter(|_| matches!(span.kind, SpanKind::Section { .. }));
        }
    }
}
