//! What each card has left, and whether a job fits there.

use super::Scheduler;
use super::worker::{State, Worker};
use crate::schedule::job::{Job, Why};
use crate::units::Bytes;

/// Tests that share a card leave this part of it free, for the kernels and workspaces that they load.
const MARGIN: u64 = 50;

#[derive(Clone, Copy, Debug, Default)]
pub struct Card {
    pub total: Bytes,
    /// Held by other tenants, and by processes that tests left behind.
    pub others: Bytes,
    pub leaving: Bytes,
}

impl Card {
    /// The size of a card whose memory cannot be read.
    pub(super) const UNKNOWN: Bytes = Bytes(1 << 60);

    pub(super) fn all(totals: &[Bytes]) -> Vec<Self> {
        let totals = if totals.is_empty() { &[Self::UNKNOWN] } else { totals };
        totals.iter().map(|&total| Self { total, ..Self::default() }).collect()
    }

    /// An engine's entry may be from a larger card, and it will make do with this one.
    pub(super) fn most_for(&self, job: &Job) -> Bytes {
        let is_oversized = || job.wants.iter().any(|want| want.least > self.total);
        match job.why {
            Some(Why::SizesItself | Why::TooFewCards) if is_oversized() => {
                Bytes(self.total.0 / 10 * 9)
            }
            _ => Bytes(u64::MAX),
        }
    }
}

/// What a job asks of one card.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub card: usize,
    /// Beside other jobs, and with none beside it.
    pub full: Bytes,
    pub least: Bytes,
    /// The part of both that stays after the job.
    pub lasting: Bytes,
    pub is_alone: bool,
}

#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// Negative if more is booked than the card has.
    pub free: i64,
    margin: i64,
    jobs: u32,
    /// One of those jobs has the card to itself.
    is_taken: bool,
}

pub fn signed(bytes: Bytes) -> i64 {
    bytes.0.min(Card::UNKNOWN.0) as i64
}

impl Room {
    /// The most that a job which shares may ask for.
    pub fn limit(&self) -> i64 {
        match self.jobs {
            0 => self.free,
            _ if self.is_taken => -1,
            _ => self.free - self.margin,
        }
    }

    pub fn admits(&self, claim: &Claim) -> bool {
        match self.jobs {
            0 => signed(claim.least) <= self.free.max(0),
            _ => !claim.is_alone && signed(claim.full) <= self.limit(),
        }
    }

    pub fn book(&mut self, claim: &Claim) {
        self.free = self.free.saturating_sub(signed(claim.full));
        self.jobs += 1;
        self.is_taken |= claim.is_alone;
    }

    /// Whether a new worker may take that much as it starts.
    pub fn has_spare(&self, bytes: Bytes) -> bool {
        bytes == Bytes::ZERO || signed(bytes) <= self.limit()
    }
}

/// As they will be once the worker's job, or its retirement, is over.
pub fn release(rooms: &mut [Room], worker: &Worker) {
    for (card, room) in rooms.iter_mut().enumerate() {
        room.free += signed(worker.booked(card)) - signed(worker.lasting(card));
    }
    for want in worker.task.iter().flat_map(|task| &task.job.wants) {
        let room = &mut rooms[worker.card(want.ordinal)];
        (room.jobs, room.is_taken) = (room.jobs - 1, room.is_taken && !want.is_alone);
    }
}

impl Scheduler<'_> {
    pub(super) fn rooms(&self) -> Vec<Room> {
        let room = |(index, card): (usize, &Card)| {
            let booked = self.workers.iter().map(|worker| worker.booked(index)).sum::<Bytes>();
            let free = signed(card.total) - signed(card.others + card.leaving + booked);
            Room { free, margin: (card.total.0 / MARGIN) as i64, jobs: 0, is_taken: false }
        };
        let mut rooms: Vec<_> = self.cards.iter().enumerate().map(room).collect();
        for worker in &self.workers {
            for want in worker.task.iter().flat_map(|task| &task.job.wants) {
                let room = &mut rooms[worker.card(want.ordinal)];
                (room.jobs, room.is_taken) = (room.jobs + 1, room.is_taken || want.is_alone);
            }
        }
        rooms
    }

    pub(super) fn claims<'a>(
        &'a self,
        worker: &'a Worker,
        job: &'a Job,
    ) -> impl Iterator<Item = Claim> + 'a {
        worker.claims(job, self.suite, &self.cards)
    }

    pub(super) fn fits(&self, worker: &Worker, job: &Job, rooms: &[Room]) -> bool {
        job.home.is_none_or(|home| home == worker.home)
            && self.claims(worker, job).all(|claim| rooms[claim.card].admits(&claim))
    }

    /// Whether a test is running on the card.
    pub(super) fn is_busy(&self, card: usize) -> bool {
        self.workers.iter().filter(|worker| worker.state == State::Running).any(|worker| {
            let mut wants = worker.task.iter().flat_map(|task| &task.job.wants);
            wants.any(|want| worker.card(want.ordinal) == card)
        })
    }
}
