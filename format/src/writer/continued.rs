//! Appends to a log whose first file is closed. A log that is never compacted never gets here.

use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use rustix::fs::{OFlags, fstat};

use super::parts::{Lease, PART_BYTES};
use super::{CLOSED, Pending, Writer};
use crate::file::File;
use crate::layout::{CURSOR_AT, Count, FIRST_END_AT, State, Tag, VERSION, VERSION_AT, WORD};
use crate::mapping::{Mapping, STEP, extend, open};

enum Refusal {
    /// Other threads have filled the part, so a collector may have deleted it.
    Passed,
    Failed,
}

impl Writer {
    /// Lets a log that belongs to no run go on in parts, once it is long enough.
    pub fn allow_parts(&self) {
        self.allows_parts.store(true, Relaxed);
    }

    /// Call when the first file is full. Whether it is closed, from now on or already.
    pub(super) fn closes_first_file(&self, backed: usize) -> bool {
        let is_wanted = self.allows_parts.load(Relaxed)
            || self.run.as_ref().is_some_and(|run| run.wants_parts());
        if is_wanted && backed >= PART_BYTES {
            self.backed.fetch_or(CLOSED, AcqRel);
        }
        self.first_end().is_some()
    }

    /// Where the parts begin, if the first file is closed. Whoever learns of that first tells the readers.
    fn first_end(&self) -> Option<usize> {
        let backed = self.backed.load(Acquire);
        let first_end = (backed & CLOSED != 0).then(|| backed - CLOSED)?;
        if self.mapping.header(VERSION_AT).load(Acquire) != VERSION.into() {
            self.mapping.header(FIRST_END_AT).store(Count::of(first_end as u64).0, Release);
            self.mapping.header(VERSION_AT).store(VERSION.into(), Release);
        }
        Some(first_end)
    }

    /// As `reserve`. Where a slot does not fit, a cancelled one fills the rest of the file.
    #[cold]
    pub(super) fn reserve_in_part(&self, wanted: Tag, first: u64) -> Option<Pending<'_>> {
        let first_end = self.first_end()?;
        let mut at = self.length() as usize;
        loop {
            let (lease, start, end) = match at.checked_sub(first_end) {
                None => (None, 0, first_end),
                Some(beyond) => {
                    let start = at - beyond % PART_BYTES;
                    match self.lease(beyond / PART_BYTES, start + PART_BYTES) {
                        Ok(lease) => (Some(lease), start, start + PART_BYTES),
                        Err(Refusal::Failed) => return None,
                        Err(Refusal::Passed) => {
                            at = self.length() as usize;
                            continue;
                        }
                    }
                }
            };
            let mapping = lease.as_ref().map_or(Some(&self.mapping), Lease::mapping)?;
            let fits = lease.is_some() && at + wanted.slot_bytes() <= end;
            let rest = u16::try_from((end - at) / WORD - 1).unwrap_or(u16::MAX);
            let tag = if fits { wanted } else { Tag::new(State::Cancelled, rest, &[]) };
            // SAFETY: a slot's first word, before the end of a file that is backed.
            let [word] = unsafe { mapping.words(at - start) };
            if let Err(taken) = word.compare_exchange(0, tag.encode(), AcqRel, Acquire) {
                at = (at + Tag::decode(taken)?.slot_bytes()).max(self.length() as usize);
                continue;
            }
            let next = at + tag.slot_bytes();
            self.mapping.header(CURSOR_AT).fetch_max(Count::of(next as u64).0, Release);
            if fits {
                // SAFETY: the claim gave this thread alone these bytes. They stay mapped for as long as
                // the lease lasts, which the result owns.
                let (word, body) = unsafe {
                    let body = mapping.bytes(at - start + WORD, tag.slot_bytes() - WORD);
                    (&*std::ptr::from_ref(word), &mut *std::ptr::from_mut(body))
                };
                body[..WORD].copy_from_slice(&first.to_le_bytes());
                return Some(Pending { at, tag: word, body, lease });
            }
            at = next;
        }
    }

    /// `end` is the part's, in the log.
    fn lease(&self, number: usize, end: usize) -> Result<Lease<'_>, Refusal> {
        loop {
            if let Some(lease) = self.parts.mapped(number) {
                return Ok(lease);
            }
            let file = self.first_file().and_then(|_| self.parts.open(number));
            // Asked after the opening, so a file that passes is not one made in a deleted one's place.
            if self.length() as usize >= end {
                return Err(Refusal::Passed);
            }
            let file = file.ok_or(Refusal::Failed)?;
            let mapping = extend(&file, PART_BYTES, |bytes| self.allow(bytes))
                .and_then(|_| Mapping::new(&file, PART_BYTES))
                .map_err(|_| Refusal::Failed)?;
            if let Some(unshared) = self.parts.share(number, mapping) {
                return Ok(Lease::Own(unshared));
            }
        }
    }

    /// `None` if it has been deleted or replaced.
    pub(super) fn first_file(&self) -> Option<File> {
        let file = open(&self.path, OFlags::WRONLY).ok()?;
        (fstat(&file).ok()?.st_ino == self.inode).then_some(file)
    }

    /// A part of the ring is written for as long as the process lives, so it goes after the end of the
    /// first file's records. A slot in the log says where. Gives the offset of its cells.
    pub(crate) fn reserve_late_ring(&self, number: u64, bytes: usize) -> Option<usize> {
        let first = number.to_le_bytes();
        let tag = Tag::new(State::Ring, (1 + bytes / WORD) as u16, &first);
        let at = self.first_end()? + self.late_bytes.fetch_add(tag.slot_bytes(), Relaxed);
        let end = Some(at + tag.slot_bytes()).filter(|end| *end <= self.mapping.length)?;
        extend(&self.first_file()?, end.next_multiple_of(STEP), |bytes| self.allow(bytes)).ok()?;
        // SAFETY: the words are backed, and no other slot is ever claimed there.
        let words = unsafe { self.mapping.words::<2>(at) };
        words[1].store(number, Relaxed);
        words[0].store(tag.encode(), Release);
        let pointer = Tag::new(State::Pending, 1, &[]);
        self.reserve_in_part(pointer, (at as u64) << 8 | number)?.settle(State::Ring);
        Some(at + 2 * WORD)
    }
}
