//! The jobs that wait: by rank, and by size and length for finding one that fills a gap.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::room::{Card, signed};
use crate::schedule::Suite;
use crate::schedule::job::{Job, Why};
use crate::units::Bytes;

/// How many jobs of one class are tried for a gap. They differ in size by a quarter at most.
const TRIES: usize = 3;

/// The powers of a job's length, and of its share of the machine, whose product is its rank.
#[derive(Clone, Copy, Debug)]
pub struct Emphasis(f64, f64);

impl Emphasis {
    pub const ALL: [Self; 6] = [
        Self(1.0, 1.0),
        Self(1.0, 0.5),
        Self(1.0, 2.0),
        Self(1.0, 0.1),
        Self(1.0, 4.0),
        Self(0.1, 1.0),
    ];
}

/// Jobs that fit much the same gaps.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Class {
    /// None of them needs less on its first card.
    floor: i64,
    cards: usize,
    is_alone: bool,
    home: Option<usize>,
    session_fixture: Option<usize>,
}

/// A number that is not negative, as bits, which sort as the numbers do. Earlier jobs win a tie.
type Key = (u64, Reverse<usize>);

pub struct Queue {
    jobs: Vec<Job>,
    ranks: Vec<u64>,
    by_rank: BTreeSet<Key>,
    by_length: BTreeMap<Class, BTreeSet<Key>>,
    /// How many of the jobs use each of the suite's fixtures as a session's.
    pub users: Vec<usize>,
    pub seconds: f64,
    session_bytes: Vec<Bytes>,
    emphasis: Emphasis,
    card: f64,
    /// A worker's share of the machine, in cards.
    worker: f64,
}

fn class_of(job: &Job) -> Class {
    let first = job.wants.first().filter(|want| want.ordinal == 0 && job.why.is_none());
    let bytes = signed(first.map_or(Bytes::ZERO, |want| want.least));
    let dropped = bytes.checked_ilog2().unwrap_or(0).saturating_sub(2).max(26);
    Class {
        floor: bytes >> dropped << dropped,
        cards: job.wants.last().map_or(0, |want| want.ordinal + 1),
        is_alone: job.wants.iter().any(|want| want.is_alone),
        home: job.home,
        session_fixture: job.session_fixtures.last().copied(),
    }
}

impl Queue {
    pub fn new(suite: &Suite, cards: &[Card], workers: usize, emphasis: Emphasis) -> Self {
        Self {
            jobs: Vec::new(),
            ranks: Vec::new(),
            by_rank: BTreeSet::new(),
            by_length: BTreeMap::new(),
            users: vec![0; suite.fixtures.len()],
            seconds: 0.0,
            session_bytes: suite.fixtures.iter().map(|it| it.entry.kept.sum()).collect(),
            emphasis,
            card: cards.iter().map(|card| card.total.0 as f64).sum::<f64>() / cards.len() as f64,
            worker: cards.len() as f64 / workers as f64,
        }
    }

    fn rank(&self, job: &Job) -> f64 {
        let shared = job.session_fixtures.iter().map(|at| self.session_bytes[*at]).sum::<Bytes>();
        let cards = job.wants.iter().map(|want| match want.is_alone {
            true => 1.0,
            false => job.steps[0].need.on(want.ordinal).0 as f64 / self.card,
        });
        let share = cards.sum::<f64>() + shared.0 as f64 / self.card + self.worker / 4.0;
        match job.why {
            Some(Why::TooLarge) => f64::INFINITY,
            // Last, so that it clears its cards when no other test wants them.
            Some(Why::Starved) => 0.0,
            _ => (job.seconds + 1e-3).powf(self.emphasis.0) * share.powf(self.emphasis.1),
        }
    }

    pub fn push(&mut self, job: Job) {
        let (id, rank) = (Reverse(self.jobs.len()), self.rank(&job).to_bits());
        self.by_rank.insert((rank, id));
        self.by_length.entry(class_of(&job)).or_default().insert((job.seconds.to_bits(), id));
        job.session_fixtures.iter().for_each(|at| self.users[*at] += 1);
        self.seconds += job.seconds;
        self.ranks.push(rank);
        self.jobs.push(job);
    }

    pub fn remove(&mut self, id: usize) -> Job {
        let job = std::mem::take(&mut self.jobs[id]);
        self.by_rank.remove(&(self.ranks[id], Reverse(id)));
        let class = class_of(&job);
        if let Some(members) = self.by_length.get_mut(&class) {
            members.remove(&(job.seconds.to_bits(), Reverse(id)));
            if members.is_empty() {
                self.by_length.remove(&class);
            }
        }
        job.session_fixtures.iter().for_each(|at| self.users[*at] -= 1);
        self.seconds -= job.seconds;
        job
    }

    pub fn first(&self) -> Option<(usize, &Job)> {
        self.by_rank.last().map(|&(_, Reverse(id))| (id, &self.jobs[id]))
    }

    /// The best job that `is_fit` accepts. It has `room` on its first card for `seconds`, and
    /// `later_room` after that.
    pub fn filler(
        &self,
        (room, seconds, later_room): (i64, f64, i64),
        is_fit: impl Fn(&Job) -> bool,
    ) -> Option<usize> {
        let mut best: Option<Key> = None;
        let too_large = Class { floor: room.max(0) + 1, ..Class::default() };
        for (class, members) in self.by_length.range(..too_large).rev() {
            let long =
                members.iter().rev().take(if class.floor <= later_room.max(0) { TRIES } else { 0 });
            let short = || members.range(..=(seconds.to_bits(), Reverse(0))).rev().take(TRIES);
            let keys = long.chain(std::iter::once_with(short).flatten());
            let mut better =
                keys.map(|&(_, id)| (self.ranks[id.0], id)).filter(|key| Some(*key) > best);
            best = better.find(|(_, id)| is_fit(&self.jobs[id.0])).or(best);
        }
        best.map(|(_, Reverse(id))| id)
    }
}
