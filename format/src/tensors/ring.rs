//! Writes tensor events into the ring, from any number of threads, and folds it before it fills.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::{Mutex, OnceLock};

use rustix::thread::{Timespec, nanosleep};

use super::batch::batches;
use super::cell::{self, Cell, TensorEvent};
use super::fold::Folder;
use super::{CELLS, PART_CELLS, PARTS, locate};
use crate::layout::{Count, EVENTS_AT, State, WORD};
use crate::writer::AHEAD;
use crate::{Memory, OUT_OF_MEMORY, Record, Time, Writer};

/// The thread that finds this many events folds them. The others go on in the rest of the ring.
const STRETCH: u64 = CELLS / 8 * 7;
/// In sixteenths of the run's cap: up to the first, every tensor is kept. Past the second, what is
/// left is for the driver's calls and the tests' boundaries.
pub const KEEP_ALL: u64 = 1;
const SHARE: u64 = 14;
/// A full ring is waited for, in naps that add up to a few seconds.
const NAP: Timespec = Timespec { tv_sec: 0, tv_nsec: 100_000 };
const NAPS: u32 = 30_000;

pub struct Ring {
    /// Where each part's cells are in the log.
    parts: [OnceLock<Option<usize>>; PARTS],
    /// How many events the batches stand for.
    folded: AtomicU64,
    folder: Mutex<Folder>,
    /// The instants that matter in this process alone.
    moments: AtomicU64,
}

impl Default for Ring {
    fn default() -> Self {
        let parts = [const { OnceLock::new() }; PARTS];
        Self { parts, folded: 0.into(), folder: Mutex::default(), moments: 0.into() }
    }
}

impl Writer {
    /// Gives the time that it recorded.
    #[inline]
    pub fn append_tensor(&self, event: TensorEvent) -> Option<Time> {
        self.append_tensor_at(event, Time::now)
    }

    /// As `append_tensor`, with another clock.
    #[inline]
    pub fn append_tensor_at(&self, event: TensorEvent, now: impl FnOnce() -> Time) -> Option<Time> {
        let Some((number, [tag, words @ ..])) = self.claim_cell() else {
            self.lose_record();
            return None;
        };
        let shared = self.run.as_ref().map_or(0, |run| run.moments());
        let epoch = shared.wrapping_add(self.ring.moments.load(SeqCst)) as u32;
        let time = now();
        let body = Cell { event, time, epoch }.encode();
        words.iter().zip(body).for_each(|(word, value)| word.store(value, Relaxed));
        tag.store(cell::written(number, &body), Release);
        self.mapping.header(EVENTS_AT).fetch_max(Count::of(number + 1).0, Release);
        Some(time)
    }

    #[inline]
    pub fn has_room_for_tensors(&self) -> bool {
        !self.run.as_ref().is_some_and(|run| run.is_past(SHARE))
    }

    /// Call between taking the record's time and writing it.
    #[inline(always)]
    pub(crate) fn note_moment(&self, record: &Record) {
        let is_shared = match record {
            Record::Boundary(_) | Record::Mark(_) | Record::Exit => true,
            Record::Memory(Memory::Failed { result, .. }) if *result == OUT_OF_MEMORY => true,
            Record::Memory(Memory::Failed { .. } | Memory::Info { .. }) => return,
            // Its segments and other allocations count in some peaks beside its tensors.
            Record::Memory(_) if self.events() != 0 => false,
            _ => return,
        };
        match &self.run {
            Some(run) if is_shared => run.add_moment(),
            _ => drop(self.ring.moments.fetch_add(1, SeqCst)),
        }
    }

    fn events(&self) -> u64 {
        Count(self.mapping.header(EVENTS_AT).load(Acquire)).number()
    }

    /// Takes the first free cell by writing its tag, so a kill at any point leaves no gap.
    #[inline]
    fn claim_cell(&self) -> Option<(u64, &[AtomicU64; cell::WORDS])> {
        let mut number = self.events();
        while !self.has_stopped() {
            if number >= self.ring.folded.load(Acquire) + STRETCH {
                self.make_room(number)?;
            }
            let words = self.cell(number)?;
            let claim = |tag| cell::is_free(number, tag).then_some(cell::pending(number));
            if words[0].fetch_update(AcqRel, Acquire, claim).is_ok() {
                return Some((number, words));
            }
            number = self.events().max(number + 1);
        }
        None
    }

    #[inline]
    fn cell(&self, number: u64) -> Option<&[AtomicU64; cell::WORDS]> {
        let (part, offset) = locate(number);
        let at = self.ring.parts[part].get_or_init(|| self.reserve_ring(part as u64));
        self.mapping.prefetch((*at)? + offset + AHEAD);
        // SAFETY: a cell within that part's slot, whose body is lent out only until it is settled.
        Some(unsafe { self.mapping.words((*at)? + offset) })
    }

    /// Gives the offset of that part's cells in the first file.
    #[cold]
    fn reserve_ring(&self, part: u64) -> Option<usize> {
        let bytes = PART_CELLS as usize * cell::BYTES;
        let slot = self.reserve(part, bytes)?;
        if slot.is_in_part() {
            slot.cancel();
            return self.reserve_late_ring(part, bytes);
        }
        let at = slot.at + 2 * WORD;
        slot.settle(State::Ring);
        Some(at)
    }

    #[cold]
    #[inline(never)]
    fn make_room(&self, number: u64) -> Option<()> {
        for _ in 0..NAPS {
            if let Ok(mut folder) = self.ring.folder.try_lock() {
                self.fold(&mut folder, number)?;
            }
            if number < self.ring.folded.load(Acquire) + CELLS {
                return Some(());
            }
            let _ = nanosleep(&NAP);
        }
        None
    }

    /// Writes batches for the events before `until`, up to the first that is still being written.
    fn fold(&self, folder: &mut Folder, until: u64) -> Option<()> {
        let from = self.ring.folded.load(Acquire);
        if until < from + STRETCH {
            return Some(());
        }
        let is_written = |number: &u64| {
            self.cell(*number)
                .is_some_and(|words| cell::is_written(*number, words[0].load(Acquire)))
        };
        let until = (from..until).find(|number| !is_written(number)).unwrap_or(until);
        let read = |number| {
            let words = self.cell(number).map(|[_, words @ ..]| words.each_ref());
            Cell::decode(
                words.map_or(cell::Body::default(), |words| words.map(|word| word.load(Relaxed))),
            )
        };
        let is_kept = if self.run.as_ref().is_some_and(|run| !run.is_past(KEEP_ALL)) {
            // The folder misses this stretch, so it must forget those before it.
            *folder = Folder::default();
            vec![true; (until - from) as usize]
        } else {
            folder.choose(from..until, read)
        };
        for (began, batch) in batches(from..until, read, |index| is_kept[index]) {
            self.write(began, &batch)?.settle(State::Batch);
        }
        self.ring.folded.store(until, Release);
        Some(())
    }
}
