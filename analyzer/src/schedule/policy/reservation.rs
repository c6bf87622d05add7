//! When and where the first job in the queue will start, so that no stream of smaller ones keeps it
//! waiting.

use super::Scheduler;
use super::room::{Room, release, signed};
use super::worker::{State, Worker};
use crate::schedule::job::Job;
use crate::units::Bytes;

pub struct Reservation {
    pub worker: usize,
    pub at: f64,
    /// What the cards will have left once the job has started.
    pub rooms: Vec<Room>,
    /// The workers whose processes must end first. The job's own may be among them.
    pub in_the_way: Vec<usize>,
}

impl Scheduler<'_> {
    /// `None` if the job would not fit even with every worker gone.
    pub(super) fn reserve(&self, job: &Job, rooms: &[Room], now: f64) -> Option<Reservation> {
        let mut rooms = rooms.to_vec();
        rooms
            .iter_mut()
            .zip(&self.cards)
            .for_each(|(room, card)| room.free += signed(card.leaving));
        let free_at = |worker: &Worker| match (&worker.task, worker.state) {
            (Some(task), _) => task.ends.max(now),
            (None, State::Idle) => now,
            (None, _) => now + self.suite.plan.worker.seconds,
        };
        let mut order = Vec::from_iter(self.workers.iter().map(free_at).zip(0..));
        order.sort_by(|a, b| a.0.total_cmp(&b.0));
        for (freed, &(at, last)) in order.iter().enumerate() {
            release(&mut rooms, &self.workers[last]);
            if order.get(freed + 1).is_some_and(|next| next.0 == at) {
                continue;
            }
            // The one that is free last, so that the others may take long jobs meanwhile.
            let mut free = order[..=freed].iter().rev().map(|(_, worker)| *worker);
            if let Some(worker) = free.find(|it| self.fits(&self.workers[*it], job, &rooms)) {
                let rooms = self.with_job(rooms, &self.workers[worker], job);
                return Some(Reservation { worker, at, rooms, in_the_way: Vec::new() });
            }
        }
        let cleared = order.iter().filter_map(|(_, worker)| self.clear_for(*worker, job, &rooms));
        let mut best = cleared.min_by_key(|reservation| reservation.in_the_way.len())?;
        let cards = Vec::from_iter(self.claims(&self.workers[best.worker], job).map(|it| it.card));
        let holders = self.workers.iter().filter(|worker| {
            worker.task.is_some() && cards.iter().any(|card| worker.booked(*card) > Bytes::ZERO)
        });
        best.at = holders.map(free_at).fold(now, f64::max);
        Some(best)
    }

    fn with_job(&self, mut rooms: Vec<Room>, worker: &Worker, job: &Job) -> Vec<Room> {
        self.claims(worker, job).for_each(|claim| rooms[claim.card].book(&claim));
        rooms
    }

    /// Retires those that hold the most, until the job fits that worker. No job is in `rooms`.
    fn clear_for(&self, worker: usize, job: &Job, rooms: &[Room]) -> Option<Reservation> {
        let (mut runner, mut rooms) = (self.workers[worker].clone(), rooms.to_vec());
        let mut in_the_way = Vec::new();
        while !self.fits(&runner, job, &rooms) {
            let short = self.claims(&runner, job).find(|claim| !rooms[claim.card].admits(claim))?;
            // A new process would take again what the job's own worker holds from its start.
            let gain = |index: &usize| match &self.workers[*index] {
                own if *index == worker => own.lasting(short.card) - own.fresh[short.card].bytes,
                other => other.lasting(short.card),
            };
            let holders = (0..self.workers.len()).filter(|index| !in_the_way.contains(index));
            let holders = holders.filter(|index| gain(index) > Bytes::ZERO);
            let victim = holders.max_by_key(|index| (*index != worker, gain(index)))?;
            for (card, room) in rooms.iter_mut().enumerate() {
                room.free += signed(self.workers[victim].lasting(card));
            }
            if victim == worker {
                runner.begin(State::Gone);
            }
            in_the_way.push(victim);
        }
        Some(Reservation { worker, at: 0.0, rooms: self.with_job(rooms, &runner, job), in_the_way })
    }

    /// Whether a job that the worker starts now leaves the reservation as it is.
    pub(super) fn spares(&self, held: &Reservation, worker: usize, job: &Job, now: f64) -> bool {
        let mut claims = self.claims(&self.workers[worker], job);
        if now + self.workers[worker].seconds_for(job, self.suite) <= held.at {
            claims.all(|it| signed(it.lasting) <= held.rooms[it.card].free.max(0))
        } else {
            worker != held.worker && claims.all(|claim| held.rooms[claim.card].admits(&claim))
        }
    }
}
