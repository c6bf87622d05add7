//! Each GPU's memory over time, in a bounded number of points.

mod after_tests;
mod block_lifetimes;
mod chart;
mod own_peaks;

use gputrace_format::Time;

use super::repeats::Repeats;
use crate::ledger::{BlockKind, Change, DeviceId, IdMap, Ledger, Notice, ProcessId, Step, View};
pub use block_lifetimes::Lifetime;
pub use chart::Chart;

#[derive(Default)]
pub struct Timeline {
    pub cards: IdMap<DeviceId, Card>,
    pub own_peaks: own_peaks::OwnPeaks,
    pub after_tests: after_tests::AfterTests,
    lifetimes: block_lifetimes::Lifetimes,
    repeats: Repeats,
}

/// The charts have the same tracks: one for each process that has used the GPU.
#[derive(Default)]
pub struct Card {
    pub allocated: Chart,
    /// What the driver's pools had reserved and were not using.
    pub cached: Chart,
    pub tensors: Chart,
    /// What PyTorch had taken from the driver, for those tensors and for its cache.
    pub reserved: Chart,
    pub last_allocation: Time,
    /// The process of each track.
    pub processes: Vec<ProcessId>,
    tracks: IdMap<ProcessId, usize>,
}

impl Card {
    #[inline]
    fn track(&mut self, process: ProcessId) -> usize {
        *self.tracks.or_insert_with(process, || {
            self.processes.push(process);
            self.cached.add_track();
            self.tensors.add_track();
            self.reserved.add_track();
            self.allocated.add_track()
        })
    }
}

impl Timeline {
    /// The largest blocks, of those that are gone and those that are not.
    pub fn lifetimes(&self, ledger: &Ledger) -> Vec<Lifetime> {
        let mut lifetimes = self.lifetimes.clone();
        for info in ledger.blocks.live().map(|(_, block)| &block.info) {
            if let (Some(device), BlockKind::Allocation(_) | BlockKind::Tensor) =
                (info.device, info.kind)
            {
                lifetimes.offer(info, device, ledger.now, false);
            }
        }
        lifetimes.largest()
    }
}

impl View for Timeline {
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        let (info, now, adds) = (&change.info, ledger.now, change.adds());
        let Some(device) = info.device else { return };
        let card = self.cards.or_default(device);
        let track = card.track(info.process);
        if info.torch.allocated {
            card.tensors.step(now, track, info.bytes, adds);
        }
        match info.kind {
            BlockKind::Allocation(_) => {
                card.allocated.step(now, track, info.bytes, adds);
                self.after_tests.count(info.process, info.bytes, adds);
                if info.torch.reserved {
                    card.reserved.step(now, track, info.bytes, adds);
                }
                if change.step == Step::Made {
                    card.last_allocation = now;
                }
            }
            BlockKind::Tensor => {}
            BlockKind::Cache => return card.cached.step(now, track, info.bytes, adds),
            _ => return,
        }
        self.own_peaks.count(ledger, info, device, adds);
        if !adds {
            self.lifetimes.offer(info, device, now, true);
        }
    }

    fn notice(&mut self, _: &Ledger, notice: &Notice) {
        if let Notice::SpanEnded(_) = notice {
            self.after_tests.end_span();
        }
        // The GPU's state at a failure stays exact, however much its charts are thinned.
        if let Notice::Failure(failed) = notice
            && let Some(device) = failed.call.device
            && self.repeats.is_fresh_shortage(failed)
        {
            let Card { allocated, cached, tensors, reserved, .. } = self.cards.or_default(device);
            [allocated, cached, tensors, reserved].into_iter().for_each(Chart::pin);
        }
    }
}
