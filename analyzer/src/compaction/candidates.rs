//! The records that may yet be kept, with what each needs beside it.
//!
//! A record that begins something, such as an allocation, is *in force* until the record that ends it.
//! It is kept if it was in force at a chosen instant or still is, or if a kept record needs it.

use gputrace_format::Time;
use gputrace_format::past::{Entry, Skipped};
use smallvec::SmallVec;

/// Records are numbered in the order in which they are read.
pub type Number = u64;
const OPEN: Number = Number::MAX;

pub struct Candidate {
    pub number: Number,
    pub time: Time,
    pub entry: Entry,
    /// All that its log had done before it.
    pub before: Skipped,
    /// The first record after which it is no longer in force.
    until: Number,
    needs: SmallVec<[Number; 2]>,
    /// The beginning of the span that made it, which is needed for as long as it is in force.
    span: Option<Number>,
}

#[derive(Default)]
pub struct Candidates {
    all: Vec<Candidate>,
    next: Number,
    for_good: Vec<Number>,
}

impl Candidates {
    /// The new record is in force at no instant.
    pub fn push(&mut self, time: Time, entry: Entry, before: Skipped) -> Number {
        let number = self.next;
        let needs = SmallVec::new();
        self.all.push(Candidate { number, time, entry, before, until: number, needs, span: None });
        self.next += 1;
        number
    }

    pub fn all(&self) -> &[Candidate] {
        &self.all
    }

    pub fn has(&self, number: Number) -> bool {
        self.index(number).is_some()
    }

    /// The record is in force from now on. Unless something ends it, it is kept.
    pub fn open(&mut self, number: Number) {
        self.end(number, OPEN);
    }

    pub fn open_in(&mut self, number: Number, span: Option<Number>) {
        self.edit(number, |it| (it.until, it.span) = (OPEN, span));
    }

    /// A later record takes its place, and does not have to be kept with it.
    pub fn end(&mut self, number: Number, until: Number) {
        self.edit(number, |it| it.until = until);
    }

    /// A later record ends it, and without that one it would seem to last.
    pub fn close(&mut self, number: Number, by: Number) {
        self.edit(number, |it| {
            it.until = by;
            it.needs.push(by);
        });
    }

    /// The record is kept, whatever ends it.
    pub fn keep(&mut self, number: Number) {
        self.for_good.push(number);
    }

    pub fn need(&mut self, number: Number, needed: Number) {
        self.edit(number, |it| it.needs.push(needed));
    }

    /// How many records are in force at one of the instants, which are in order, and not now.
    pub fn count_at(&self, instants: &[Number]) -> usize {
        self.all.iter().filter(|it| it.until != OPEN && it.is_in_force_at(instants)).count()
    }

    /// Drops all but the records that are kept for now. `instants` are in order.
    pub fn weed(&mut self, instants: &[Number], roots: impl Iterator<Item = Number>) {
        let mut wanted: Vec<_> = roots.chain(self.for_good.iter().copied()).collect();
        for candidate in &self.all {
            if candidate.until == OPEN {
                // A mapping keeps a block whose handle is released.
                let blocks = candidate.needs.iter().filter_map(|needed| self.index(*needed));
                wanted.extend(blocks.filter_map(|index| self.all[index].span));
                wanted.extend([candidate.number].into_iter().chain(candidate.span));
            } else if candidate.is_in_force_at(instants) {
                wanted.push(candidate.number);
            }
        }
        let mut is_kept = vec![false; self.all.len()];
        while let Some(number) = wanted.pop() {
            if let Some(index) = self.index(number).filter(|index| !is_kept[*index]) {
                is_kept[index] = true;
                wanted.extend(&self.all[index].needs);
            }
        }
        let mut is_kept = is_kept.into_iter();
        self.all.retain(|_| is_kept.next() == Some(true));
    }

    fn edit(&mut self, number: Number, edit: impl FnOnce(&mut Candidate)) {
        if let Some(index) = self.index(number) {
            edit(&mut self.all[index]);
        }
    }

    /// The records since the last weeding are all there, so most need no search.
    fn index(&self, number: Number) -> Option<usize> {
        let guess = self.all.len().checked_sub(self.next.checked_sub(number)? as usize);
        let guess =
            guess.filter(|index| self.all.get(*index).is_some_and(|it| it.number == number));
        guess.or_else(|| self.all.binary_search_by_key(&number, |it| it.number).ok())
    }
}

impl Candidate {
    fn is_in_force_at(&self, instants: &[Number]) -> bool {
        let next = instants.get(instants.partition_point(|instant| *instant < self.number));
        next.is_some_and(|instant| *instant < self.until)
    }
}
