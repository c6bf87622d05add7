//! The blocks made since the plugin last looked, so that a test that has left none costs it no
//! question to the collector. Any doubt counts as something left.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::quality::FixedState;
use gputrace_format::{Key, Memory};

#[derive(Default)]
pub struct RecentAllocations {
    slots: [[AtomicU64; 16]; 16],
    /// Whether the table shows all that may be left. While it does not, it is not kept up, so a process
    /// that the plugin never asks pays nothing for it.
    is_complete: AtomicBool,
}

impl RecentAllocations {
    fn slot(&self, key: Key, is_tensor: bool) -> (&AtomicU64, u64) {
        let (hash, slots) =
            (FixedState::default().hash_one((key, is_tensor)), self.slots.as_flattened());
        (&slots[(hash >> 32) as usize % slots.len()], hash | 1)
    }

    /// Call it for a free before the driver has the address back, since another thread may be given
    /// that address at once. Returns whether a recent block was taken out of the table.
    #[inline(always)]
    pub fn note(&self, memory: &Memory) -> bool {
        self.is_complete.load(Relaxed) && self.update(memory)
    }

    #[inline(always)]
    fn update(&self, memory: &Memory) -> bool {
        let ((slot, hash), is_made) = match *memory {
            Memory::Allocate { key, .. } => (self.slot(key, false), true),
            Memory::Release { key } => (self.slot(key, false), false),
            Memory::Tensor { address, .. } => (self.slot(Key::Pointer(address), true), true),
            Memory::TensorEnd { address } => (self.slot(Key::Pointer(address), true), false),
            // A block with further references can outlive its release.
            Memory::Retain { .. }
            | Memory::Map { .. }
            | Memory::Export { .. }
            | Memory::Bind { .. } => {
                self.doubt();
                return false;
            }
            _ => return false,
        };
        if is_made && slot.swap(hash, Relaxed) != 0 {
            self.doubt();
        }
        !is_made && slot.compare_exchange(hash, 0, Relaxed, Relaxed).is_ok()
    }

    /// Something may be left that the table does not show.
    pub fn doubt(&self) {
        self.is_complete.store(false, Relaxed);
    }

    /// Whether all are surely gone. It starts afresh.
    pub fn are_gone(&self) -> bool {
        let left =
            self.slots.as_flattened().iter().filter(|slot| slot.swap(0, Relaxed) != 0).count();
        self.is_complete.swap(true, Relaxed) && left == 0
    }
}
