//! Where the blocks are kept. A library's slab would do, but its `insert` is never inlined, and copying
//! each block in and out of it took a tenth of the ledger's time.

use super::Block;

/// No later block has the id of an earlier one, although it may have its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct BlockId {
    slot: u32,
    /// How many blocks had left the slot before this one came.
    turn: u32,
}

#[derive(Default)]
pub struct Slab {
    blocks: Vec<Option<Block>>,
    /// Each slot's present turn. These are apart from the blocks, so that many ids are quickly checked.
    turns: Vec<u32>,
    vacant: Vec<u32>,
}

impl Slab {
    #[inline(always)]
    pub fn insert(&mut self, block: Block) -> BlockId {
        let slot = self.vacant.pop().unwrap_or_else(|| self.add_slot());
        self.blocks[slot as usize] = Some(block);
        BlockId { slot, turn: self.turns[slot as usize] }
    }

    #[inline(always)]
    pub fn remove(&mut self, id: BlockId) {
        if self.contains(id) {
            self.turns[id.slot as usize] = id.turn.wrapping_add(1);
            self.blocks[id.slot as usize] = None;
            self.vacant.push(id.slot);
        }
    }

    #[inline(always)]
    pub fn contains(&self, id: BlockId) -> bool {
        self.turns.get(id.slot as usize) == Some(&id.turn)
    }

    #[inline(always)]
    pub fn get(&self, id: BlockId) -> Option<&Block> {
        if self.contains(id) { self.blocks[id.slot as usize].as_ref() } else { None }
    }

    pub fn get_mut(&mut self, id: BlockId) -> Option<&mut Block> {
        if self.contains(id) { self.blocks[id.slot as usize].as_mut() } else { None }
    }

    pub fn count(&self) -> usize {
        self.blocks.len() - self.vacant.len()
    }

    pub fn iter(&self) -> impl Iterator<Item = (BlockId, &Block)> {
        let ids = (0..).zip(&self.turns).map(|(slot, &turn)| BlockId { slot, turn });
        ids.zip(&self.blocks).filter_map(|(id, block)| Some((id, block.as_ref()?)))
    }

    #[cold]
    fn add_slot(&mut self) -> u32 {
        self.blocks.push(None);
        self.turns.push(0);
        self.turns.len() as u32 - 1
    }
}
