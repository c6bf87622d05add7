//! Takes the ring out of the log of a process that has ended.
//!
//! The ring is most of a short-lived process's log. Its events are folded into batches, as the writer
//! would have folded them had it gone on, so the result is an ordinary log of the same version.

use std::io::{self, Cursor};
use std::ops::Range;
use std::path::Path;

use super::batch::{Batch, batches};
use super::cell::{self, Cell};
use super::fold::Folder;
use super::ring::KEEP_ALL;
use super::{CELLS, PARTS, locate};
use crate::counters::Counters;
use crate::layout::{
    CURSOR_AT, Count, EVENTS_AT, HEADER_BYTES, State, Tag, WORD, first_end, word_at,
};
use crate::slots::Slots;

/// A smaller log has little ring to lose, and in a larger one the ring is a small part.
const WORTHWHILE: Range<u64> = 128 << 10..32 << 20;

pub struct Compactor(Counters);

impl Compactor {
    pub fn new(directory: &Path, boot_id: &str, cap: u64) -> io::Result<Self> {
        Counters::open(directory, boot_id, cap).map(Self)
    }

    /// Call only once the log's writer has ended. `replace` must put the new bytes in the log's place
    /// in one step, and say whether it did. A run that is small for its cap keeps every event, and a
    /// log that is damaged or was cut off within an event stays as it is.
    pub fn compact(&self, path: &Path, replace: impl FnOnce(&[u8]) -> bool) {
        if self.0.is_past(KEEP_ALL)
            && path.metadata().is_ok_and(|file| WORTHWHILE.contains(&file.len()))
            && let Ok(log) = std::fs::read(path)
            && first_end(&log).is_none()
            && let Some(compacted) = without_ring(&log).filter(|new| new.len() < log.len())
            && replace(&compacted)
        {
            self.0.give_back(log.len() - compacted.len());
        }
    }
}

fn without_ring(log: &[u8]) -> Option<Vec<u8>> {
    let count = |at| word_at(log, at).map(Count).filter(|it| it.is_intact()).map(Count::number);
    let (end, events) = (count(CURSOR_AT)?, count(EVENTS_AT).filter(|events| *events != 0)?);
    let mut new = log.get(..HEADER_BYTES)?.to_vec();
    let (mut slots, mut parts, mut folded) = (Slots::new(HEADER_BYTES as u64), [None; PARTS], 0);
    while slots.position < end {
        let slot = slots.next(&mut Cursor::new(log), false).ok()?;
        let (at, state) = (slot.at as usize, slot.state);
        match state {
            State::Pending | State::Cancelled => continue,
            State::Ring => {
                // A reader looks for batches from the first part on, so that one stays, with no cells.
                if parts.iter().all(Option::is_none) {
                    push_slot(&mut new, State::Ring, slot.first_word(), &[])?;
                }
                *parts.get_mut(slot.first_word() as usize)? = Some(at + 2 * WORD);
                continue;
            }
            State::Batch => folded = Batch::decode(slot.contents()?)?.until,
            State::Committed => {}
        }
        new.extend(log.get(at..slots.position as usize)?);
    }
    let read = |number| {
        let (part, offset) = locate(number);
        let words = log.get(parts[part]? + offset..)?.first_chunk::<{ cell::BYTES }>()?;
        let words: [_; cell::WORDS] = words.as_chunks().0.try_into().ok()?;
        let [tag, body @ ..] = words.map(u64::from_le_bytes);
        (tag == cell::written(number, &body)).then(|| Cell::decode(body))
    };
    events.checked_sub(folded).filter(|unfolded| *unfolded <= CELLS)?;
    let cells: Vec<_> = (folded..events).map(read).collect::<Option<_>>()?;
    let cell = |number| cells[(number - folded) as usize];
    let is_kept = Folder::default().choose(folded..events, cell);
    for (began, batch) in batches(folded..events, cell, |index| is_kept[index]) {
        push_slot(&mut new, State::Batch, began.0, &postcard::to_stdvec(&batch).ok()?)?;
    }
    let end = Count::of(new.len() as u64);
    new[CURSOR_AT..][..WORD].copy_from_slice(&end.0.to_le_bytes());
    Some(new)
}

fn push_slot(log: &mut Vec<u8>, state: State, first: u64, rest: &[u8]) -> Option<()> {
    let mut body = [&first.to_le_bytes(), rest].concat();
    body.resize(body.len().next_multiple_of(WORD), 0);
    let tag = Tag::new(state, (body.len() / WORD).try_into().ok()?, &body);
    log.extend(tag.encode().to_le_bytes().into_iter().chain(body));
    Some(())
}
