//! The blocks that a process or a span has had to do with, so that its end needs no search of all.

use super::{Block, BlockId, Slab};

/// A free does not touch the index. So it may list blocks that are gone, and some blocks twice.
#[derive(Default)]
pub struct BlockIndex {
    ids: Vec<BlockId>,
    /// How many were left when those were last weeded out.
    sound: usize,
}

impl BlockIndex {
    #[inline(always)]
    pub fn add(&mut self, id: BlockId, all: &Slab) {
        if self.ids.len() > 4 * self.sound + 64 {
            self.weed(all);
        }
        self.ids.push(id);
    }

    #[inline(never)]
    fn weed(&mut self, all: &Slab) {
        self.ids.retain(|id| all.contains(*id));
        // Sorting is needed only to keep a block that is listed again and again from filling memory.
        if self.ids.len() > all.count() {
            self.ids.sort_unstable();
            self.ids.dedup();
        }
        self.sound = self.ids.len();
    }

    /// The listed blocks that still exist, oldest first.
    pub fn among<'a>(&self, all: &'a Slab) -> impl Iterator<Item = (BlockId, &'a Block)> + use<'a> {
        let mut blocks: Vec<_> =
            self.ids.iter().filter_map(|id| Some((*id, all.get(*id)?))).collect();
        blocks.sort_unstable_by_key(|(_, block)| block.number);
        blocks.dedup_by_key(|(id, _)| *id);
        blocks.into_iter()
    }
}
