//! The Python frames that earlier stacks have had. Finding a frame's line means reading its function's
//! table from the start, and a new stack shares nearly all of its frames with earlier ones.

use std::cell::RefCell;
use std::collections::HashMap;

use foldhash::fast::FixedState;
use gputrace_format::Frame;

/// This many take about half a megabyte.
const MAX_FRAMES: usize = 14_000;

/// By the hash of a frame's function and instruction.
#[derive(Default)]
pub struct KnownLines(RefCell<HashMap<u64, Frame, FixedState>>);

impl KnownLines {
    pub fn get_or_find(&self, key: u64, find: impl FnOnce() -> Frame) -> Frame {
        let mut known = self.0.borrow_mut();
        if known.len() == MAX_FRAMES {
            known.clear();
        }
        *known.entry(key).or_insert_with(find)
    }
}
