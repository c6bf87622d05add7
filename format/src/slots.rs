//! Steps through a log's slots, and checks each.
//!
//! The kernel copies a file's bytes in no fixed order. So a read that overlaps a writer's commit can
//! be torn: it has the new tag and the old body. A later read has the body that belongs to that tag.

use std::io::{Read, Seek, SeekFrom};
use std::sync::atomic::{Ordering, fence};

use serde::de::DeserializeOwned;

use crate::layout::{State, Tag, WORD, word_at};
use crate::{Damage, Routine, Time, encoding};

/// A run may have a thousand small logs open, or one large one.
const MIN_READ: u64 = 8 << 10;
const MAX_READ: u64 = 128 << 10;

/// Why there is nothing more to read.
#[derive(Clone)]
pub enum Halt {
    /// A live writer has yet to finish what it began at that time.
    Waiting(Time),
    Damaged(Damage),
}

pub struct Slots {
    pub position: u64,
    buffer: Vec<u8>,
    /// How much of the buffer lies before `position`.
    used: usize,
    /// How far it has come since it last ran dry.
    streak: u64,
}

pub struct Slot<'a> {
    pub at: u64,
    pub state: State,
    /// The part that the checksum covers.
    body: &'a [u8],
}

impl Slot<'_> {
    #[inline]
    pub fn first_word(&self) -> u64 {
        word_at(self.body, 0).unwrap_or(0)
    }

    #[inline]
    pub fn decode<T: DeserializeOwned>(&self) -> Option<T> {
        postcard::from_bytes(self.contents()?).ok()
    }

    /// What follows the first word.
    #[inline]
    pub fn contents(&self) -> Option<&[u8]> {
        self.body.get(WORD..)
    }
}

impl Slots {
    pub fn new(position: u64) -> Self {
        Self { position, buffer: Vec::new(), used: 0, streak: 0 }
    }

    /// Makes the next step read the file again.
    pub fn refresh(&mut self) {
        *self = Self::new(self.position);
    }

    /// With `live`, it stays at a pending slot. The end of the log looks like damage.
    #[inline]
    pub fn next(&mut self, source: &mut (impl Read + Seek), live: bool) -> Result<Slot<'_>, Halt> {
        let at = self.position;
        let tag = self.check(source, live).or_else(|halt| self.check_again(source, live, halt))?;
        let body = self.used + WORD;
        let body = &self.buffer[body..][..tag.state.checked_bytes(tag.slot_bytes() - WORD)];
        self.position += tag.slot_bytes() as u64;
        self.used += tag.slot_bytes();
        Ok(Slot { at, state: tag.state, body })
    }

    /// The next record, if it is a routine one that is in the buffer, intact, and no later than `until`.
    #[inline(always)]
    pub fn next_routine(&mut self, until: Time) -> Option<(Time, Routine)> {
        let (tag, rest) = self.buffer.get(self.used..)?.split_first_chunk()?;
        let tag = Tag::committed(u64::from_le_bytes(*tag))?;
        let body = rest.get(..tag.slot_bytes() - WORD)?;
        if !tag.vouches_for(body) {
            return None;
        }
        let time = word_at(body, 0).map(Time).filter(|time| *time <= until)?;
        let (record, _) = encoding::decode(&rest[WORD..]).filter(|it| WORD + it.1 <= body.len())?;
        self.position += tag.slot_bytes() as u64;
        self.used += tag.slot_bytes();
        Some((time, record))
    }

    #[inline]
    fn check(&mut self, source: &mut (impl Read + Seek), live: bool) -> Result<Tag, Halt> {
        let corrupt = Halt::Damaged(Damage::Corrupt(self.position));
        let Some(tag) = word_at(self.ahead(source, WORD)?, 0).and_then(Tag::decode) else {
            return Err(corrupt);
        };
        if live && tag.state == State::Pending {
            let time = word_at(self.ahead(source, 2 * WORD)?, WORD);
            return Err(Halt::Waiting(Time(time.unwrap_or(0))));
        }
        let length = WORD + tag.state.checked_bytes(tag.slot_bytes() - WORD);
        if tag.vouches_for(&self.ahead(source, length)?[WORD..]) { Ok(tag) } else { Err(corrupt) }
    }

    /// A slot is damaged only if two reads in a row fail with the same tag, or if it has no tag.
    #[cold]
    fn check_again(
        &mut self,
        source: &mut (impl Read + Seek),
        live: bool,
        mut halt: Halt,
    ) -> Result<Tag, Halt> {
        let mut earlier = 0;
        loop {
            let tag = word_at(&self.buffer, self.used).unwrap_or(0);
            self.refresh();
            if tag == earlier || !matches!(halt, Halt::Damaged(Damage::Corrupt(_))) {
                return Err(halt);
            }
            match self.check(source, live) {
                Ok(tag) => return Ok(tag),
                Err(again) => (halt, earlier) = (again, tag),
            }
        }
    }

    #[inline]
    fn ahead(&mut self, source: &mut (impl Read + Seek), length: usize) -> Result<&[u8], Halt> {
        if self.used + length > self.buffer.len() {
            self.refill(source, length).map_err(Halt::Damaged)?;
        }
        Ok(&self.buffer[self.used..][..length])
    }

    #[cold]
    fn refill(&mut self, source: &mut (impl Read + Seek), length: usize) -> Result<(), Damage> {
        self.streak += std::mem::take(&mut self.used) as u64;
        let wanted = length.max((self.streak / 16).clamp(MIN_READ, MAX_READ) as usize);
        read_at(source, self.position, wanted, &mut self.buffer)?;
        if self.buffer.len() < length { Err(Damage::Cut(self.position)) } else { Ok(()) }
    }
}

/// Fills `bytes` with that many from `at`, or with all that there are.
pub fn read_at(
    source: &mut (impl Read + Seek),
    at: u64,
    length: usize,
    bytes: &mut Vec<u8>,
) -> Result<(), Damage> {
    let unreadable = |error: std::io::Error| Damage::Unreadable(at, error.kind());
    // On Arm, this read could otherwise see older bytes than the one before it did.
    fence(Ordering::Acquire);
    source.seek(SeekFrom::Start(at)).map_err(unreadable)?;
    bytes.resize(length, 0);
    let mut found = 0;
    while found < length
        && let more @ 1.. = source.read(&mut bytes[found..]).map_err(unreadable)?
    {
        found += more;
    }
    bytes.truncate(found);
    Ok(())
}
