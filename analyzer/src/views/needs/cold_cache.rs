//! What PyTorch would take from the driver for a test's tensors, if it began with an empty cache.
//!
//! In a serial run a test is served from the segments that earlier tests left cached, so its own
//! calls to the driver say little. In a parallel run it finds none. This follows the allocator's sizes
//! and its best fit, and leaves out fragmentation within a segment.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::units::Bytes;

const MIB: u64 = Bytes::MIB.0;

#[derive(Default)]
pub struct ColdCache {
    /// Each segment's size, and how much of it is free.
    segments: Vec<(u64, u64)>,
    /// Whether it is for small tensors, its free bytes, and its place in `segments`.
    by_room: BTreeSet<(bool, u64, usize)>,
    /// The segment of each tensor, by address.
    tensors: HashMap<u64, usize>,
}

impl ColdCache {
    /// Gives the size of the segment that the tensor makes it take, if any.
    pub fn allocate(&mut self, address: u64, Bytes(bytes): Bytes) -> Bytes {
        let is_small = bytes <= MIB;
        let best = self.by_room.range((is_small, bytes, 0)..).next().filter(|it| it.0 == is_small);
        let (at, taken) = best.map(|best| (best.2, 0)).unwrap_or_else(|| {
            let size = match bytes {
                _ if is_small => 2 * MIB,
                _ if bytes < 10 * MIB => 20 * MIB,
                _ => bytes.div_ceil(2 * MIB).saturating_mul(2 * MIB),
            };
            self.segments.push((size, size));
            (self.segments.len() - 1, size)
        });
        self.tensors.insert(address, at);
        self.set_room(is_small, at, self.segments[at].1.saturating_sub(bytes));
        Bytes(taken)
    }

    pub fn free(&mut self, address: u64, Bytes(bytes): Bytes) {
        if let Some(at) = self.tensors.remove(&address) {
            self.set_room(bytes <= MIB, at, self.segments[at].1.saturating_add(bytes));
        }
    }

    /// As `torch.cuda.empty_cache()` does. Gives the size of what goes back to the driver.
    pub fn empty(&mut self) -> Bytes {
        let (unused, used): (BTreeSet<_>, _) =
            self.by_room.iter().partition(|(_, room, at)| *room >= self.segments[*at].0);
        self.by_room = used;
        unused.into_iter().map(|(_, room, _): (bool, u64, usize)| Bytes(room)).sum()
    }

    fn set_room(&mut self, is_small: bool, at: usize, room: u64) {
        self.by_room.remove(&(is_small, std::mem::replace(&mut self.segments[at].1, room), at));
        self.by_room.insert((is_small, room, at));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_freed_segment_serves_smaller_tensors_and_not_larger_ones() {
        let (mut cache, gib) = (ColdCache::default(), |count: u64| Bytes(count << 30));
        assert_eq!(cache.allocate(1, gib(4)), gib(4));
        cache.free(1, gib(4));
        assert_eq!(cache.allocate(2, gib(5)), gib(5));
        assert_eq!([3, 4].map(|address| cache.allocate(address, gib(2))), [Bytes::ZERO; 2]);
        assert_eq!(cache.allocate(5, Bytes(512)), Bytes(2 * MIB));
        cache.free(2, gib(5));
        assert_eq!(cache.empty(), gib(5));
        assert_eq!(cache.allocate(6, gib(1)), gib(1));
    }
}
