//! One event in the ring: a tag and five words.

use super::CELLS;
use crate::layout::{WORD, hash};
use crate::{Memory, Origin, Routine, StackId, Time};

pub const WORDS: usize = 6;
pub const BYTES: usize = WORDS * WORD;
pub type Body = [u64; WORDS - 1];

/// A tensor's allocation or free.
#[derive(Clone, Copy, Debug)]
pub struct TensorEvent {
    pub address: u64,
    pub bytes: u64,
    pub device: u8,
    /// `None` for a free.
    pub origin: Option<Origin>,
}

#[derive(Clone, Copy)]
pub struct Cell {
    pub event: TensorEvent,
    pub time: Time,
    /// It differs between two events if an instant that matters lies between them.
    pub epoch: u32,
}

impl Cell {
    #[inline]
    pub fn encode(&self) -> Body {
        let TensorEvent { address, bytes, device, origin } = self.event;
        let what = bytes << 9 | u64::from(device) << 1 | u64::from(origin.is_some());
        let Origin { thread, stack } = origin.unwrap_or_default();
        [self.time.0, address, what, stack.0, u64::from(self.epoch) << 32 | u64::from(thread)]
    }

    #[inline]
    pub fn decode([time, address, what, stack, rest]: Body) -> Self {
        let origin =
            (what & 1 == 1).then_some(Origin { thread: rest as u32, stack: StackId(stack) });
        let event = TensorEvent { address, bytes: what >> 9, device: (what >> 1) as u8, origin };
        Self { event, time: Time(time), epoch: (rest >> 32) as u32 }
    }
}

impl TensorEvent {
    #[inline]
    pub fn memory(self) -> Memory {
        self.routine().memory()
    }

    #[inline]
    pub(crate) fn routine(self) -> Routine {
        let Self { address, bytes, device, origin } = self;
        match origin {
            Some(Origin { thread, stack }) => {
                Routine::Tensor { address, bytes, stack, thread, device }
            }
            None => Routine::TensorEnd { address },
        }
    }
}

/// The low 16 bits of a tag: how often its cell has been claimed, and then whether it is written.
fn lap(number: u64) -> u64 {
    ((number / CELLS + 1) << 1) & 0xffff
}

pub fn pending(number: u64) -> u64 {
    number << 16 | lap(number)
}

#[inline]
pub fn written(number: u64, body: &Body) -> u64 {
    hash(number, body.map(u64::to_le_bytes).as_flattened()) << 16 | lap(number) | 1
}

/// Whether the tag says that this event is written. It does not check the body.
pub fn is_written(number: u64, tag: u64) -> bool {
    tag & 0xffff == lap(number) | 1
}

/// Whether the cell is as the lap before this event's left it.
pub fn is_free(number: u64, tag: u64) -> bool {
    tag.wrapping_add(2) & 0xfffe == lap(number)
}
