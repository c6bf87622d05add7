//! The ids that the log already defines.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

const SLOTS: usize = 1 << 17;
const WAYS: usize = 4;

/// Bounded and free of locks. An id that gets pushed out is merely defined again.
pub struct Seen(Box<[AtomicU64]>);

impl Default for Seen {
    fn default() -> Self {
        // Zeroed memory takes no pages until it is written.
        let zeros = Box::into_raw(vec![0u64; SLOTS].into_boxed_slice());
        // SAFETY: `AtomicU64` has the size and alignment of `u64` on 64-bit targets.
        Self(unsafe { Box::from_raw(zeros as *mut [AtomicU64]) })
    }
}

impl Seen {
    #[inline]
    fn ways(&self, id: u64) -> &[AtomicU64] {
        &self.0[id as usize % (SLOTS / WAYS) * WAYS..][..WAYS]
    }

    #[inline]
    pub fn has(&self, id: u64) -> bool {
        self.ways(id).iter().any(|way| way.load(Acquire) == id)
    }

    /// Calls `define` unless `id` was seen. Other threads see it only once the definition is written.
    pub fn once(&self, id: u64, define: impl FnOnce()) {
        if !self.has(id) {
            define();
            let ways = self.ways(id);
            let empty = ways.iter().find(|way| way.load(Acquire) == 0);
            empty.unwrap_or(&ways[(id >> 32) as usize % WAYS]).store(id, Release);
        }
    }
}
