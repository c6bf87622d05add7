//! How a span's own peak, and what it left behind, are divided among the GPUs.

use super::Share;
use crate::ledger::{DeviceId, SpanId};
use crate::report::{Builder, Kind};
use crate::rules;
use crate::views::timeline::Timeline;

impl Builder<'_> {
    pub(super) fn shares(&self, view: &Timeline, span: SpanId, gpus: &[DeviceId]) -> Vec<Share> {
        if gpus.len() < 2 {
            return Vec::new();
        }
        let has_leftovers = !self.ledger.scopes[span].leftovers.is_empty();
        let mut leaks = if has_leftovers { rules::judge(self.analysis, span) } else { Vec::new() };
        leaks.retain(|finding| matches!(finding.reason.kind(), Kind::Leak | Kind::Orphan));
        let share = |&gpu: &DeviceId| {
            let here = leaks.iter().filter(|leak| leak.device == Some(gpu));
            Share {
                peak_bytes: view.own_peaks.of(self.ledger, span, gpu),
                leaked_bytes: here.map(|leak| leak.bytes).sum(),
            }
        };
        gpus.iter().map(share).collect()
    }
}
