//! Caches of PyTorch's that went on growing while small tensors kept most of them unused.

use std::collections::BTreeMap;

use super::Layout;
use crate::ledger::{BlockKind, Change, DeviceId, Ledger, ProcessId, Torch, View};
use crate::units::Bytes;

/// Once this many blocks have been looked at, a cache has to grow by an eighth for another look.
const FREE_WORK: usize = 2_000_000;

#[derive(Default)]
pub struct Bloat {
    /// The worst that each cache was, as it grew.
    pub worst: BTreeMap<(ProcessId, DeviceId), Layout>,
    /// These have a new segment, whose tensor is still to come.
    grown: Vec<(ProcessId, DeviceId)>,
    reserved_at_last_look: BTreeMap<(ProcessId, DeviceId), Bytes>,
    work: usize,
}

impl Bloat {
    #[cold]
    fn note(&mut self, ledger: &Ledger, change: Change) {
        let Some(device) = change.info.device.filter(|_| change.adds()) else { return };
        let (cache, process) = ((change.info.process, device), change.info.process);
        let known = self.grown.iter().position(|grown| *grown == cache);
        match known {
            None if change.info.is_segment() && ledger.blocks[process].tensors.are_visible() => {
                // An ended process sends no tensor, and must not keep every change on this path.
                self.grown.retain(|(process, _)| ledger.processes.lives(*process));
                self.grown.push(cache)
            }
            Some(at) if change.info.kind == BlockKind::Tensor => {
                self.grown.swap_remove(at);
                self.look(ledger, cache);
            }
            _ => {}
        }
    }

    fn look(&mut self, ledger: &Ledger, cache @ (process, device): (ProcessId, DeviceId)) {
        let Some(tally) = ledger.blocks[process].tally.devices.get(device) else { return };
        let Torch { allocated, reserved } = tally.torch;
        let needed = allocated.max(tally.torch_peak.allocated);
        let last = self.reserved_at_last_look.entry(cache).or_default();
        let is_due = self.work < FREE_WORK || (reserved - *last).0 > last.0 / 8;
        if is_due && reserved - needed >= needed.max(Bytes::GIB) {
            *last = reserved;
            let layout = Layout::of(ledger, process, device);
            self.work += layout.work;
            let pinned = layout.pinned_by_small_tensors();
            let worst = self.worst.get(&cache).map(Layout::pinned_by_small_tensors);
            if pinned.0 >= reserved.0 / 2 && Some(pinned) > worst {
                self.worst.insert(cache, layout);
            }
        }
    }
}

impl View for Bloat {
    #[inline(always)]
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        if change.info.torch.reserved || !self.grown.is_empty() {
            self.note(ledger, *change);
        }
    }
}
