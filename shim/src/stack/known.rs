//! The native stacks that have been unwound, known again by re-reading their clues.
//!
//! Unwinding is a function of where it starts and of the words that it reads. So stacks that start
//! alike form a tree, which forks where one address has held different words.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;

use super::Bounds;
use super::unwind::{Clue, REGISTER};
use crate::arch::Registers;

/// For all of a process's trees together, counting a branch as this many clues: about 6 MB.
const MAX_CLUES: usize = 400_000;
const BRANCH: usize = 4;

#[derive(Default)]
pub struct Known {
    clues: Vec<Clue>,
    branches: HashMap<Fork, Branch, FixedState>,
    weight: usize,
}

/// Where a branch begins: for a root, the instruction and the stack pointer; otherwise the place
/// of the clue that did not hold, and the word that was there.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Fork(u64, u64);

struct Branch {
    clues: Range<u32>,
    /// Of the thread's stack.
    top: u64,
    /// Of the frames of the stack that it ends in.
    hash: u64,
}

/// Where a stack left the tree, and how many of its clues the tree has by then.
pub struct Miss {
    fork: Fork,
    depth: usize,
    top: u64,
}

impl Known {
    #[inline]
    pub fn find(&self, registers: Registers, bounds: Bounds) -> Result<u64, Miss> {
        let frame = Registers::frame_in(&registers.for_unwinding());
        let (mut fork, mut depth) = (Fork(registers.pc, registers.sp), 0);
        // An earlier thread's stack may have had this place, and reached higher.
        while let Some(branch) = self.branches.get(&fork).filter(|it| it.top == bounds.top()) {
            let start = branch.clues.start as usize;
            let clues = &self.clues[start..branch.clues.end as usize];
            let found = |at| {
                let at = if at == REGISTER { &raw const frame } else { at as *const u64 };
                // SAFETY: a clue lies between the same stack pointer and the same top as ours.
                unsafe { at.read_volatile() }
            };
            let Some(index) = clues.iter().position(|&(at, word)| found(at) != word) else {
                return Ok(branch.hash);
            };
            (fork, depth) =
                (Fork((start + index) as u64, found(clues[index].0)), depth + index + 1);
        }
        Err(Miss { fork, depth, top: bounds.top() })
    }

    /// `total` is the weight of all trees. The one that takes it too far starts afresh.
    pub fn add(&mut self, miss: Miss, clues: &[Clue], hash: u64, total: &AtomicUsize) {
        let Miss { fork, depth, top } = miss;
        let Some(rest) = clues.get(depth..) else { return };
        let weight = rest.len() + BRANCH;
        self.weight += weight;
        if total.fetch_add(weight, Relaxed) > MAX_CLUES && self.weight > MAX_CLUES / 64 {
            return self.forget(total);
        }
        let start = self.clues.len() as u32;
        self.clues.extend(rest);
        self.branches.insert(fork, Branch { clues: start..self.clues.len() as u32, top, hash });
    }

    pub fn forget(&mut self, total: &AtomicUsize) {
        total.fetch_sub(std::mem::take(self).weight, Relaxed);
    }
}
