//! The blocks made since the plugin last looked, so that a test that has left none costs it no
//! question to the collector. Any doubt counts as something left.

use std::hash::BuildHasher;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};

use foldhash::quality::FixedState;
use gputrace_format::{Key, Memory};

#[derive(Default)]
pub struct Young {
    slots: [[AtomicU64; 16]; 16],
    is_in_doubt: AtomicBool,
}

impl Young {
    fn slot(&self, key: Key, is_tensor: bool) -> (&AtomicU64, u64) {
        let (hash, slots) =
            (FixedState::default().hash_one((key, is_tensor)), self.slots.as_flattened());
        (&slots[(hash >> 32) as usize % slots.len()], hash | 1)
    }

    pub fn note(&self, memory: &Memory) {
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
                return self.is_in_doubt.store(true, Relaxed);
            }
            _ => return,
        };
        if !is_made {
            let _ = slot.compare_exchange(hash, 0, Relaxed, Relaxed);
        } else if slot.swap(hash, Relaxed) != 0 {
            self.is_in_doubt.store(true, Relaxed);
        }
    }

    /// Whether all are surely gone. It starts afresh.
    pub fn are_gone(&self) -> bool {
        let left =
            self.slots.as_flattened().iter().filter(|slot| slot.swap(0, Relaxed) != 0).count();
        !self.is_in_doubt.swap(false, Relaxed) && left == 0
    }
}
