//! The scheduler: it is told what happened, and says what to do next.
//!
//! Jobs wait in one order, long and large ones first. The first one that does not fit gets a
//! reservation, and later ones may start only if they do not delay it.

mod jobs;
mod queue;
mod reservation;
mod room;
mod starts;
mod worker;

use super::job::{Job, Why};
use super::{PerCard, Suite};
use crate::units::Bytes;
pub use queue::Emphasis;
use queue::Queue;
use room::Card;
use worker::{State, Worker};

pub struct Scheduler<'a> {
    pub suite: &'a Suite<'a>,
    cards: Vec<Card>,
    workers: Vec<Worker>,
    queue: Queue,
    /// The jobs for which tenants and leaks leave no room, and what those held of each card then.
    aside: Vec<Job>,
    others_then: Vec<Bytes>,
    /// Since when nothing but `aside` has been left, and how long that may go on.
    stalled: Option<f64>,
    pub patience: f64,
    orders: Vec<Order>,
}

#[derive(Debug)]
pub enum Order {
    Run(Run),
    /// End the worker's process. Nothing else takes its contexts and session fixtures off the cards.
    Retire(usize),
    /// Start a process in the place of a worker that has gone.
    Start(usize),
}

#[derive(Debug)]
pub struct Run {
    pub worker: usize,
    pub tests: Vec<usize>,
    /// The test that follows these in the same job. Without one, all but session fixtures end.
    pub next: Option<usize>,
    pub seconds: f64,
    /// What is set aside for the tests and their fixtures, in the worker's order of cards.
    pub booked: PerCard,
    /// The cards that they have to themselves, in that order too.
    pub alone_on: Vec<usize>,
    pub why: Option<Why>,
}

impl<'a> Scheduler<'a> {
    /// Each worker's first card. It sees the others after it, so its tests find as many as ever.
    pub fn homes(cards: &[Bytes], workers: usize) -> Vec<usize> {
        let mut order = Vec::from_iter(0..cards.len().max(1));
        order[1..].sort_by_key(|card| std::cmp::Reverse(cards[*card]));
        order.into_iter().cycle().take(workers).collect()
    }

    /// With no `cards`, the tests that use a GPU run one at a time.
    pub fn new(suite: &'a Suite<'a>, cards: &[Bytes], workers: usize, emphasis: Emphasis) -> Self {
        let homes = Self::homes(cards, workers);
        let cards = Card::all(cards);
        let mut scheduler = Self {
            suite,
            workers: homes.iter().map(|home| Worker::new(*home, &cards, suite.plan)).collect(),
            queue: Queue::new(suite, &cards, workers, emphasis),
            others_then: vec![Bytes::ZERO; cards.len()],
            cards,
            aside: Vec::new(),
            stalled: None,
            patience: 0.0,
            orders: Vec::new(),
        };
        scheduler.queue_suite();
        scheduler
    }

    pub fn workers(&self) -> usize {
        self.workers.len()
    }

    /// A new process has taken the worker's place.
    pub fn starting(&mut self, worker: usize) {
        self.workers[worker].begin(State::Starting);
    }

    /// The worker has collected the tests: for the first time, or in a new process.
    pub fn ready(&mut self, worker: usize) {
        self.workers[worker].begin(State::Idle);
    }

    /// The worker has run all the tests of its last order.
    pub fn done(&mut self, worker: usize) {
        self.workers[worker].end_step();
    }

    /// The worker's process has ended, after `ran` tests of its last order. The rest run elsewhere.
    /// If it was not retired, its replacement is on the way.
    pub fn gone(&mut self, worker: usize, ran: usize) {
        let worker = &mut self.workers[worker];
        let unfinished = worker.task.take();
        worker.begin(if worker.state == State::Retiring { State::Gone } else { State::Starting });
        if let Some(task) = unfinished {
            let steps = task.job.steps[task.step..].iter();
            let tests = Vec::from_iter(steps.flat_map(|step| step.tests.iter().copied()).skip(ran));
            self.queue_tests(&tests, task.job.why.filter(|why| *why == Why::TooLarge));
        }
    }

    /// The test is to run once more: as before, or with its cards cleared if it was starved.
    pub fn again(&mut self, test: usize, was_starved: bool) {
        self.queue_tests(&[test], was_starved.then_some(Why::Starved));
    }

    /// What a card has that is no worker's. `leaving` is the part that should be free in a moment.
    pub fn observe_card(&mut self, card: usize, others: Bytes, leaving: Bytes) {
        (self.cards[card].others, self.cards[card].leaving) = (others, leaving);
    }

    /// What a worker and its children hold of a card. Without this, the plan's figures stand.
    pub fn observe_worker(&mut self, worker: usize, card: usize, held: Bytes, has_context: bool) {
        self.workers[worker].observe(card, held, has_context);
    }

    /// Whether a change on the cards, or time alone, could let something start.
    pub fn is_waiting(&self) -> bool {
        let has_work = self.queue.first().is_some() || !self.aside.is_empty();
        self.workers.iter().any(|worker| match worker.state {
            State::Idle | State::Gone => has_work,
            state => state == State::Paused,
        })
    }

    pub fn decide(&mut self, now: f64) -> Vec<Order> {
        self.resume(now);
        self.review_aside(now);
        self.shed_spent_fixtures();
        while self.is_waiting() && self.start_one(now) {}
        if self.queue.first().is_none() && self.review_aside(now) {
            return self.decide(now);
        }
        std::mem::take(&mut self.orders)
    }
}
