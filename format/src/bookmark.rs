//! Where a reader had got to, so that another can go on from there once the earlier parts are gone.

use serde::{Deserialize, Serialize};

use crate::{Memory, Origin, Record, Time};

#[derive(Clone, Serialize, Deserialize)]
pub struct Bookmark {
    /// Of the next slot to look at for a record.
    pub(crate) position: u64,
    pub(crate) latest: Time,
    /// A record that the reader's user has read and not used.
    pub unused: Option<(Time, Record)>,
    /// A record that waits for earlier tensor events.
    pub(crate) held: Option<(Time, Record)>,
    pub(crate) tensors: Option<TensorBookmark>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct TensorBookmark {
    /// Of the next slot to look at for a batch.
    pub position: u64,
    /// Where the cells of each part of the ring are.
    pub ring: Vec<Option<u64>>,
    /// The number of the first event after those that are `ready`.
    pub next: u64,
    /// The number of the first event that no batch has covered yet.
    pub folded: u64,
    pub ready: Vec<(u64, Time, Memory)>,
    /// The addresses and numbers of the live tensors that no batch has covered yet.
    pub unfolded: Vec<(u64, u64)>,
    /// How many tensors were read from the ring, by origin and device, that no batch has covered yet.
    pub made: Vec<((Origin, u8), u64)>,
}

impl Bookmark {
    /// Nothing before this offset will be read again, but for the header and the ring.
    pub fn offset(&self) -> u64 {
        self.tensors.iter().map(|tensors| tensors.position).fold(self.position, u64::min)
    }

    pub fn records_mut(&mut self) -> impl Iterator<Item = &mut Record> {
        self.unused.iter_mut().chain(&mut self.held).map(|(_, record)| record)
    }
}
