//! The native stacks that have been unwound, known again by re-reading their clues.
//!
//! Unwinding is a function of where it starts and of the words that it reads. So stacks that start
//! alike form a tree, which forks where one address has held different words. Programs repeat
//! themselves, so the stack that followed the last one before is tried first.

use std::collections::HashMap;
use std::ops::Range;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::fast::FixedState;
use gputrace_format::StackId;

use super::Bounds;
use super::unwind::{Clue, REGISTER};
use crate::arch::Registers;

/// For all of a process's trees together, counting a stack as that many more: about 8 MB.
const MAX_CLUES: usize = 500_000;
const STACK: usize = 8;

#[derive(Default)]
pub struct Known {
    stacks: Vec<Stack>,
    clues: Vec<Clue>,
    forks: HashMap<Fork, usize, FixedState>,
    last: usize,
}

/// The instruction, the stack pointer and the top of the thread's stack.
type Root = [u64; 3];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Fork {
    Root(Root),
    /// The clue that did not hold, by its place in `clues`, and the word that was there.
    Word(usize, u64),
}

pub struct Stack {
    root: Root,
    clues: Range<usize>,
    /// Whether one of its clues is the frame register, and not a word of the stack.
    needs_register: bool,
    /// Of its frames.
    pub hash: u64,
    /// The last id, of these frames with Python ones, that the log was seen to define.
    pub defined: StackId,
    successor: usize,
}

/// Where a stack left the tree.
pub struct Miss(Fork, Root);

impl Known {
    #[inline(always)]
    pub fn find(&mut self, registers: Registers, bounds: Bounds) -> Result<&mut Stack, Miss> {
        let root = [registers.pc, registers.sp, bounds.top()];
        let frame = Registers::frame_in(&registers.for_unwinding());
        let guess = self.stacks.get(self.last).map(|last| last.successor);
        let is_right = |guess: &usize| {
            let stack = &self.stacks[*guess];
            stack.root == root && !stack.needs_register && self.all_hold(stack.clues.clone())
        };
        self.last = match guess.filter(is_right) {
            Some(guess) => guess,
            None => self.search(root, frame)?,
        };
        Ok(&mut self.stacks[self.last])
    }

    #[inline(never)]
    fn search(&mut self, root: Root, frame: u64) -> Result<usize, Miss> {
        let (mut fork, mut depth) = (Fork::Root(root), 0);
        while let Some(&index) = self.forks.get(&fork) {
            let Range { start, end } = self.stacks[index].clues;
            let Some((place, word)) = self.first_wrong((start + depth).min(end)..end, frame) else {
                self.stacks[self.last].successor = index;
                return Ok(index);
            };
            (fork, depth) = (Fork::Word(place, word), place - start + 1);
        }
        Err(Miss(fork, root))
    }

    /// As `first_wrong`, with no branch for each clue. None may be the frame register.
    #[inline(always)]
    fn all_hold(&self, places: Range<usize>) -> bool {
        // SAFETY: a clue lies between its root's stack pointer and top, and so on our live stack.
        let difference = |&(at, word): &Clue| unsafe { (at as *const u64).read_volatile() } ^ word;
        self.clues[places].iter().map(difference).fold(0, |all, one| all | one) == 0
    }

    /// Call only for a stack with the calling thread's root.
    #[inline]
    fn first_wrong(&self, places: Range<usize>, frame: u64) -> Option<(usize, u64)> {
        let clues = self.clues[places.clone()].iter();
        places.zip(clues).find_map(|(place, &(at, word))| {
            let at = if at == REGISTER { &raw const frame } else { at as *const u64 };
            // SAFETY: a clue lies between its root's stack pointer and top, and so on our live stack.
            let found = unsafe { at.read_volatile() };
            (found != word).then_some((place, found))
        })
    }

    /// `total` is the weight of all trees. The one that takes it too far starts afresh.
    pub fn add(&mut self, Miss(fork, root): Miss, clues: &[Clue], hash: u64, total: &AtomicUsize) {
        let start = self.clues.len();
        self.clues.extend(clues);
        let needs_register = clues.iter().any(|(at, _)| *at == REGISTER);
        self.forks.insert(fork, self.stacks.len());
        let (clues, defined) = (start..self.clues.len(), StackId::default());
        let weight = clues.len() + STACK;
        self.stacks.push(Stack { root, clues, needs_register, hash, defined, successor: 0 });
        if total.fetch_add(weight, Relaxed) > MAX_CLUES && self.weight() > MAX_CLUES / 64 {
            self.forget(total);
        }
    }

    pub fn forget(&mut self, total: &AtomicUsize) {
        total.fetch_sub(std::mem::take(self).weight(), Relaxed);
    }

    fn weight(&self) -> usize {
        self.clues.len() + self.stacks.len() * STACK
    }
}
