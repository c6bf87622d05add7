//! What each process's tensors were for, at the instant when they took the most of a GPU.

use crate::ledger::{Change, Composition, DeviceId, IdMap, Ledger, ProcessId, View};
use crate::units::Bytes;

#[derive(Default)]
pub struct Peaks(IdMap<ProcessId, IdMap<DeviceId, Track>>);

#[derive(Default)]
struct Track {
    now: Composition,
    total: Bytes,
    peak: Composition,
    peak_total: Bytes,
}

impl Peaks {
    pub fn of(&self, process: ProcessId, device: DeviceId) -> Option<Composition> {
        Some(self.0.get(process)?.get(device)?.peak)
    }
}

impl View for Peaks {
    #[inline(always)]
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        let info = &change.info;
        let (Some(device), true) = (info.device, info.torch.allocated) else { return };
        let track = self.0.or_default(info.process).or_default(device);
        let part = &mut track.now[ledger.stacks.digest(info.stack).purpose];
        *part = part.moved(info.bytes, change.adds());
        track.total = track.total.moved(info.bytes, change.adds());
        if track.total > track.peak_total {
            (track.peak, track.peak_total) = (track.now, track.total);
        }
    }
}
