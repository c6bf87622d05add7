//! The addresses of large blocks. A free does not say its size, and only a large one is worth a stack.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use gputrace_format::{Key, Memory};

const LARGE: u64 = 64 << 20;

/// A block that takes another's slot makes that one count as small.
#[derive(Default)]
pub struct LargeBlocks([[AtomicU64; 32]; 32]);

impl LargeBlocks {
    /// Large blocks that follow each other in the address space get slots of their own.
    fn slot(&self, address: u64) -> &AtomicU64 {
        let slots = self.0.as_flattened();
        &slots[(address / LARGE) as usize % slots.len()]
    }

    pub fn note(&self, key: Key, bytes: u64) {
        if let (Key::Pointer(address), LARGE..) = (key, bytes) {
            self.slot(address).store(address, Relaxed);
        }
    }

    /// Whether `ending` gives back a large block, which is then forgotten.
    pub fn take(&self, ending: &Memory) -> bool {
        match *ending {
            Memory::Release { key: Key::Pointer(address @ 1..) } => {
                let slot = self.slot(address);
                slot.load(Relaxed) == address && slot.swap(0, Relaxed) == address
            }
            Memory::Unmap { bytes, .. } => bytes >= LARGE,
            _ => false,
        }
    }
}
