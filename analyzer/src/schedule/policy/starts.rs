//! The scheduler's moves: starting jobs and steps, and retiring and replacing workers.

use super::reservation::Reservation;
use super::room::Room;
use super::worker::{State, Task};
use super::{Order, Run, Scheduler};
use crate::schedule::job::{Job, Why};
use crate::units::Bytes;

/// Jobs that were set aside are tried again when others have given back this much of a card.
const RELIEF: Bytes = Bytes(64 << 20);
/// Session fixtures that no test needs any more are worth a new process if they keep this part of a card.
const BURDEN: u64 = 16;

impl Scheduler<'_> {
    /// Whether anything changed.
    pub(super) fn start_one(&mut self, now: f64) -> bool {
        let Some((first, job)) = self.queue.first() else { return false };
        let rooms = self.rooms();
        if let Some(worker) = self.best_worker(job, &rooms) {
            self.start(worker, first, now);
            return true;
        }
        let Some(held) = self.reserve(job, &rooms, now) else {
            self.aside.push(self.queue.remove(first));
            self.others_then = self.cards.iter().map(|card| card.others).collect();
            return true;
        };
        if let Some(&worker) = held.in_the_way.iter().find(|it| self.is_idle(**it)) {
            self.retire(worker);
        } else if let Some((worker, job)) = self.filler(&held, &rooms, now) {
            self.start(worker, job, now);
        } else if let Some(worker) = self.replaceable(&held, &rooms) {
            self.workers[worker].begin(State::Starting);
            self.orders.push(Order::Start(worker));
        } else {
            return false;
        }
        true
    }

    fn is_idle(&self, worker: usize) -> bool {
        self.workers[worker].state == State::Idle
    }

    /// Of the idle ones: one that has the job's fixtures, then on the emptiest card, then one with a context.
    fn best_worker(&self, job: &Job, rooms: &[Room]) -> Option<usize> {
        let idle = (0..self.workers.len()).filter(|index| self.is_idle(*index));
        idle.filter(|index| self.fits(&self.workers[*index], job, rooms)).min_by_key(|index| {
            let worker = &self.workers[*index];
            let added = self.claims(worker, job).map(|claim| claim.lasting).sum::<Bytes>();
            // A job with no use for a card leaves the emptiest one's workers to others.
            let room = rooms[worker.home].limit() * if job.wants.is_empty() { 1 } else { -1 };
            (worker.lacking(job).count(), room, added)
        })
    }

    fn filler(&self, held: &Reservation, rooms: &[Room], now: f64) -> Option<(usize, usize)> {
        let mut idle = Vec::from_iter((0..self.workers.len()).filter(|index| self.is_idle(*index)));
        // Those with a context come first, since a new one would take room for good.
        idle.sort_by_key(|index| {
            let worker = &self.workers[*index];
            (*index == held.worker, !worker.rest[worker.home].has_context)
        });
        let is_alike = |one: usize, other: usize| {
            let (one, other) = (&self.workers[one], &self.workers[other]);
            let contexts = one.rest.iter().zip(&other.rest);
            (one.home, &one.session_fixtures) == (other.home, &other.session_fixtures)
                && contexts.into_iter().all(|(tried, next)| tried.has_context >= next.has_context)
        };
        let mut unlike = idle
            .iter()
            .enumerate()
            .filter(|(at, index)| !idle[..*at].iter().any(|tried| is_alike(*tried, **index)));
        unlike.find_map(|(_, &index)| {
            let worker = &self.workers[index];
            let gap = (rooms[worker.home].limit(), held.at - now, held.rooms[worker.home].limit());
            let is_fit =
                |job: &Job| self.fits(worker, job, rooms) && self.spares(held, index, job, now);
            Some((index, self.queue.filler(gap, is_fit)?))
        })
    }

    /// A worker that has gone, if there is work for a new one and room for what it imports.
    fn replaceable(&self, held: &Reservation, rooms: &[Room]) -> Option<usize> {
        let is_wanted = self.queue.seconds > self.suite.plan.worker.seconds;
        self.workers.iter().enumerate().position(|(index, worker)| {
            let has_room = |rooms: &[Room]| {
                rooms.iter().zip(&worker.fresh).all(|(room, fresh)| room.has_spare(fresh.bytes))
            };
            let is_quiet = || (0..rooms.len()).all(|card| !self.is_busy(card));
            worker.state == State::Gone
                && match index == held.worker {
                    true => has_room(rooms) || is_quiet(),
                    false => is_wanted && has_room(rooms) && has_room(&held.rooms),
                }
        })
    }

    fn retire(&mut self, worker: usize) {
        self.workers[worker].retire();
        self.orders.push(Order::Retire(worker));
    }

    fn start(&mut self, index: usize, job: usize, now: f64) {
        let mut job = self.queue.remove(job);
        let claims = Vec::from_iter(self.claims(&self.workers[index], &job));
        let worker = &mut self.workers[index];
        job.steps[0].seconds += worker.seconds_for(&job, self.suite) - job.seconds;
        for (claim, want) in claims.iter().zip(&job.wants) {
            worker.rest[claim.card].bytes += claim.lasting;
            worker.rest[claim.card].has_context |= want.needs_context;
        }
        let fixtures = Vec::from_iter(worker.lacking(&job));
        worker.session_fixtures.extend(fixtures);
        (worker.task, worker.has_run) = (Some(Task { job, step: 0, ends: now }), true);
        self.run_step(index, now);
    }

    fn run_step(&mut self, index: usize, now: f64) {
        let worker = &mut self.workers[index];
        let Some(Task { job, step, ends }) = &mut worker.task else { return };
        worker.state = State::Running;
        *ends = now + job.steps[*step..].iter().map(|step| step.seconds).sum::<f64>();
        let (this, next) = (&job.steps[*step], job.steps.get(*step + 1));
        let kept = job.session_fixtures.iter().map(|at| &self.suite.fixtures[*at].entry.kept);
        self.orders.push(Order::Run(Run {
            worker: index,
            tests: this.tests.clone(),
            next: next.map(|step| step.tests[0]),
            seconds: this.seconds,
            booked: kept.fold(this.need.clone(), |sum, kept| sum.plus(kept)),
            alone_on: job.wants.iter().filter(|it| it.is_alone).map(|it| it.ordinal).collect(),
            why: job.why,
        }));
    }

    /// A job goes on unless a leak or a tenant has overfilled its card. Then it waits its turn there.
    pub(super) fn resume(&mut self, now: f64) {
        for index in 0..self.workers.len() {
            let worker = &self.workers[index];
            if worker.state == State::Paused {
                let (rooms, wants) =
                    (self.rooms(), worker.task.iter().flat_map(|it| &it.job.wants));
                let mut cards = wants.map(|want| worker.card(want.ordinal));
                if cards.all(|card| rooms[card].free >= 0 || !self.is_busy(card)) {
                    self.run_step(index, now);
                }
            }
        }
    }

    /// Whether a job came back into the queue.
    pub(super) fn review_aside(&mut self, now: f64) -> bool {
        let mut cards = self.cards.iter().zip(&self.others_then);
        if !self.aside.is_empty() && cards.any(|(card, then)| card.others + RELIEF <= *then) {
            self.aside.drain(..).for_each(|job| self.queue.push(job));
            self.stalled = None;
            return true;
        }
        let is_stalled = !self.aside.is_empty()
            && self.queue.first().is_none()
            && self.workers.iter().all(|worker| worker.task.is_none());
        if !is_stalled || now - *self.stalled.get_or_insert(now) < self.patience {
            return false;
        }
        let mut job = self.aside.remove(0);
        let ordinals = job.ordinals();
        self.give_all(&mut job, ordinals, Why::NoRoom);
        self.queue.push(job);
        true
    }

    pub(super) fn shed_spent_fixtures(&mut self) {
        let is_worth_it =
            self.queue.seconds / self.workers.len() as f64 > self.suite.plan.worker.seconds;
        for index in 0..self.workers.len() {
            let worker = &self.workers[index];
            let kept = |is_spent: bool| {
                let open = worker.session_fixtures.iter();
                let those = open.filter(|at| (self.queue.users[**at] == 0) == is_spent);
                those.map(|at| self.suite.fixtures[*at].entry.kept.largest()).sum::<Bytes>()
            };
            if is_worth_it
                && self.is_idle(index)
                && self.queue.first().is_some_and(|(_, job)| !job.wants.is_empty())
                && kept(true) > kept(false).max(Bytes(self.cards[worker.home].total.0 / BURDEN))
            {
                self.retire(index);
            }
        }
    }
}
