//! Reads a log's tensor events in order: from its batches, and past those from the ring.

use std::collections::{HashMap, VecDeque};
use std::io::{Read, Seek};

use foldhash::fast::RandomState;

use super::batch::Batch;
use super::cell::{self, Cell};
use super::{PART_CELLS, PARTS, locate};
use crate::bookmark::TensorBookmark;
use crate::layout::{IN_FIRST_FILE, State, WORD};
use crate::slots::{Halt, Slots, read_at};
use crate::{Damage, Origin, Routine, Time};

/// A live writer can spoil two attempts in a row: a cell is torn in the first, and is written over
/// during the second. The third finds the batch that stands for it.
const ATTEMPTS: usize = 3;

pub struct Stream {
    /// A batch is written long after its events, so batches are read ahead of the records.
    slots: Slots,
    /// The first pending slot that was passed since the last batch. Its writer may not be dead after
    /// all, since a report can be made of a run that is still going.
    skipped: Option<u64>,
    parts: [Option<u64>; PARTS],
    /// The number of the first event that has not been through `ready`.
    next: u64,
    /// The number of the first event that no batch has covered yet.
    folded: u64,
    ready: VecDeque<(u64, Time, Routine)>,
    /// The live tensors that were read from the ring, with their numbers, until a batch covers them.
    unfolded: HashMap<u64, u64, RandomState>,
    /// How many tensors were read from the ring, by origin and device, until a batch covers them.
    made: HashMap<(Origin, u8), u64, RandomState>,
}

enum Taken {
    Batch,
    Other,
}

enum Refused {
    Slot(Halt),
    /// The batch at that offset makes no sense.
    Batch(u64),
}

impl Stream {
    /// `at` is the slot of the ring's first part.
    pub fn new(at: u64) -> Self {
        let (slots, parts) = (Slots::new(at), [None; PARTS]);
        let (ready, unfolded, made) = Default::default();
        Self { slots, skipped: None, parts, next: 0, folded: 0, ready, unfolded, made }
    }

    pub fn at(bookmark: TensorBookmark) -> Self {
        Self {
            slots: Slots::new(bookmark.position),
            skipped: None,
            parts: std::array::from_fn(|part| bookmark.ring.get(part).copied().flatten()),
            next: bookmark.next,
            folded: bookmark.folded,
            ready: bookmark
                .ready
                .iter()
                .filter_map(|(number, time, memory)| Some((*number, *time, Routine::of(memory)?)))
                .collect(),
            unfolded: bookmark.unfolded.into_iter().collect(),
            made: bookmark.made.into_iter().collect(),
        }
    }

    /// The records have been read up to `position`. The slots before it are taken in first, since a
    /// process that makes no more tensors gives no other reason to pass them.
    pub fn bookmark(&mut self, source: &mut (impl Read + Seek), position: u64) -> TensorBookmark {
        self.refresh();
        while self.slots.position < position && self.take_slot(source, false).is_ok() {}
        TensorBookmark {
            position: self.slots.position,
            ring: self.parts.to_vec(),
            next: self.next,
            folded: self.folded,
            ready: self
                .ready
                .iter()
                .map(|&(number, time, it)| (number, time, it.memory()))
                .collect(),
            unfolded: self.unfolded.iter().map(|(address, made)| (*address, *made)).collect(),
            made: self.made.iter().map(|(source, count)| (*source, *count)).collect(),
        }
    }

    /// Forgets the slots that it has read ahead, since a pending one may be a batch by now.
    pub fn refresh(&mut self) {
        self.slots.refresh();
    }

    pub fn position(&self) -> u64 {
        self.slots.position
    }

    /// The time of the next event, among the first `events`.
    #[inline]
    pub fn peek(
        &mut self,
        source: &mut (impl Read + Seek),
        events: u64,
        live: bool,
    ) -> Result<Option<Time>, Halt> {
        while self.ready.is_empty() && self.next < events {
            self.fill(source, events, live)
                .or_else(|halt| self.retry(source, events, live, halt))?;
        }
        Ok(self.ready.front().filter(|(number, ..)| *number < events).map(|(_, time, _)| *time))
    }

    #[inline]
    pub fn take(&mut self) -> Option<(Time, Routine)> {
        self.ready.pop_front().map(|(_, time, routine)| (time, routine))
    }

    /// Hands over at most `room` of the events that are ready, while `is_due` holds of their numbers
    /// and times.
    #[inline]
    pub fn take_while(
        &mut self,
        room: usize,
        is_due: impl Fn(u64, Time) -> bool,
    ) -> impl Iterator<Item = (Time, Routine)> {
        let due =
            self.ready.iter().take(room).take_while(|(number, time, _)| is_due(*number, *time));
        self.ready.drain(..due.count()).map(|(_, time, routine)| (time, routine))
    }

    #[cold]
    fn retry(
        &mut self,
        source: &mut (impl Read + Seek),
        events: u64,
        live: bool,
        mut halt: Halt,
    ) -> Result<(), Halt> {
        for _ in 1..ATTEMPTS {
            if let Some(at) = self.skipped.take() {
                self.slots = Slots::new(at);
            }
            match self.fill(source, events, live) {
                Err(damaged @ Halt::Damaged(_)) => halt = damaged,
                outcome => return outcome,
            }
        }
        Err(halt)
    }

    fn fill(
        &mut self,
        source: &mut (impl Read + Seek),
        events: u64,
        live: bool,
    ) -> Result<(), Halt> {
        let halt = loop {
            match self.take_slot(source, live) {
                Ok(Taken::Batch) => return Ok(()),
                Ok(Taken::Other) => {}
                Err(Refused::Batch(at)) => return Err(Halt::Damaged(Damage::Corrupt(at))),
                Err(Refused::Slot(halt)) => break halt,
            }
        };
        // What the ring has lost is in a batch beyond the place where the slots gave out.
        self.read_ring(source, events, live).map_err(|own| match (own, halt) {
            (Some(Halt::Damaged(_)) | None, halt @ Halt::Waiting(_)) | (None, halt) => halt,
            (Some(own), _) => own,
        })
    }

    #[inline]
    fn take_slot(&mut self, source: &mut (impl Read + Seek), live: bool) -> Result<Taken, Refused> {
        let slot = self.slots.next(source, live).map_err(Refused::Slot)?;
        match slot.state {
            State::Ring => {
                let (number, elsewhere) = (slot.first_word() as u8, slot.first_word() >> 8);
                let at = if elsewhere == 0 { slot.at } else { IN_FIRST_FILE | elsewhere };
                let part = self.parts.get_mut(usize::from(number));
                part.map(|part| part.replace(at + 2 * WORD as u64));
            }
            State::Batch => {
                let (at, began, batch) =
                    (slot.at, Time(slot.first_word()), slot.contents().and_then(Batch::decode));
                if batch.and_then(|batch| self.take_batch(&batch, began)).is_some() {
                    self.skipped = None;
                    return Ok(Taken::Batch);
                }
                self.slots = Slots::new(at);
                return Err(Refused::Batch(at));
            }
            State::Pending => _ = self.skipped.get_or_insert(slot.at),
            State::Committed | State::Cancelled => {}
        }
        Ok(Taken::Other)
    }

    fn take_batch(&mut self, batch: &Batch, began: Time) -> Option<()> {
        let kept = batch.instants(began).filter(|_| batch.from <= self.folded)?;
        // The frees of the tensors that it left out may be gone from the ring.
        for (address, made) in self.unfolded.extract_if(|_, made| *made < batch.until) {
            if kept.binary_search_by_key(&made, |(number, _)| *number).is_err() {
                self.ready.push_back((made, Time(0), Routine::TensorEnd { address }));
            }
        }
        let known = kept.partition_point(|(number, _)| *number < self.next);
        let events = kept.iter().zip(batch.events()).skip(known);
        self.ready.extend(events.map(|(&(number, time), event)| (number, time, event.routine())));
        if batch.from == self.folded {
            self.count_left_out(batch, known);
        }
        (self.next, self.folded) = (self.next.max(batch.until), self.folded.max(batch.until));
        Some(())
    }

    /// Tells how many tensors the batch left out, less those that were already read from the ring.
    /// `known` is how many of the batch's kept events were read from there too.
    fn count_left_out(&mut self, batch: &Batch, known: usize) {
        let mut not_yet_read = |source, count: u64| {
            let Some(made) = self.made.get_mut(&source) else { return count };
            let read = count.min(*made);
            *made -= read;
            count - read
        };
        for event in batch.events().take(known) {
            event.origin.map(|origin| not_yet_read((origin, event.device), 1));
        }
        for (source @ (Origin { thread, stack }, device), count) in batch.counts() {
            if let count @ 1.. = not_yet_read(source, count) {
                let folded = Routine::Folded { count, stack, thread, device };
                self.ready.push_back((batch.until - 1, Time(0), folded));
            }
        }
        self.made.retain(|_, made| *made != 0);
    }

    /// Reads on to the end of one part. The error is `None` if that part has not been met.
    fn read_ring(
        &mut self,
        source: &mut (impl Read + Seek),
        events: u64,
        live: bool,
    ) -> Result<(), Option<Halt>> {
        let (first, (part, offset)) = (self.next, locate(self.next));
        let at = self.parts[part].ok_or(None)? + offset as u64;
        let count = (events - first).min(PART_CELLS - first % PART_CELLS);
        let mut bytes = Vec::new();
        read_at(source, at, count as usize * cell::BYTES, &mut bytes).map_err(Halt::Damaged)?;
        let mut halt = Halt::Damaged(Damage::Cut(at));
        for words in bytes.as_chunks().0.as_chunks::<{ cell::WORDS }>().0 {
            let [tag, body @ ..] = words.map(u64::from_le_bytes);
            if tag == cell::written(self.next, &body) {
                let Cell { event, time, .. } = Cell::decode(body);
                if let Some(origin) = event.origin {
                    self.unfolded.insert(event.address, self.next);
                    *self.made.entry((origin, event.device)).or_default() += 1;
                } else {
                    self.unfolded.remove(&event.address);
                }
                self.ready.push_back((self.next, time, event.routine()));
            } else if tag != cell::pending(self.next) {
                halt = Halt::Damaged(Damage::Corrupt(at));
                break;
            } else if live {
                halt = Halt::Waiting(Time(0));
                break;
            }
            self.next += 1;
        }
        if self.next > first { Ok(()) } else { Err(Some(halt)) }
    }
}
