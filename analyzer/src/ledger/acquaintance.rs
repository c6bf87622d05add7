//! The blocks that a process has made or held, so that its end needs no search of all.

use foldhash::HashMap;

use super::block::Block;
use super::ids::BlockId;

/// It may list some that are gone, and some twice.
#[derive(Default)]
pub struct Acquaintance {
    blocks: Vec<BlockId>,
    /// How many were left when those were last weeded out.
    sound: usize,
}

impl Acquaintance {
    #[inline]
    pub(super) fn add(&mut self, id: BlockId, all: &HashMap<BlockId, Block>) {
        if self.blocks.len() > 2 * self.sound + 64 {
            self.blocks = self.among(all);
            self.sound = self.blocks.len();
        }
        self.blocks.push(id);
    }

    /// In order.
    pub(super) fn among(&self, all: &HashMap<BlockId, Block>) -> Vec<BlockId> {
        let mut blocks = self.blocks.clone();
        blocks.retain(|block| all.contains_key(block));
        blocks.sort_unstable();
        blocks.dedup();
        blocks
    }
}
