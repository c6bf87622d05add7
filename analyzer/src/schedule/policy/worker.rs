//! One worker: what it holds of each card, and the job that it is in.

use super::room::{Card, Claim};
use crate::schedule::job::Job;
use crate::schedule::{Plan, Suite};
use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Starting,
    Idle,
    Running,
    /// Between two steps of its job.
    Paused,
    Retiring,
    Gone,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Holding {
    pub bytes: Bytes,
    pub has_context: bool,
}

#[derive(Clone)]
pub struct Worker {
    pub home: usize,
    pub state: State,
    /// What it holds between jobs: contexts, caches, session fixtures and leaks. During a job, what
    /// it will hold after it.
    pub rest: Vec<Holding>,
    /// The same for a new process.
    pub fresh: Vec<Holding>,
    /// What it was last seen to hold during a job.
    seen: Vec<Bytes>,
    pub session_fixtures: Vec<usize>,
    pub has_run: bool,
    pub task: Option<Task>,
}

#[derive(Clone)]
pub struct Task {
    pub job: Job,
    pub step: usize,
    /// When the whole job should be over.
    pub ends: f64,
}

impl Worker {
    pub fn new(home: usize, cards: &[Card], plan: &Plan) -> Self {
        let imported = |card| {
            let bytes = plan.worker.import.on((card + cards.len() - home) % cards.len());
            Holding { bytes, has_context: bytes > Bytes::ZERO }
        };
        let fresh: Vec<_> = (0..cards.len()).map(imported).collect();
        Self {
            home,
            state: State::Starting,
            rest: fresh.clone(),
            fresh,
            seen: vec![Bytes::ZERO; cards.len()],
            session_fixtures: Vec::new(),
            has_run: false,
            task: None,
        }
    }

    pub fn card(&self, ordinal: usize) -> usize {
        (self.home + ordinal) % self.rest.len()
    }

    /// As a new process, or as none.
    pub fn begin(&mut self, state: State) {
        (self.state, self.has_run) = (state, false);
        self.rest.clone_from(&self.fresh);
        self.seen.fill(Bytes::ZERO);
        self.session_fixtures.clear();
    }

    /// What it holds now stays in the way until its process has ended.
    pub fn retire(&mut self) {
        let held = self.rest.iter().map(|holding| holding.bytes).collect();
        self.begin(State::Retiring);
        self.seen = held;
    }

    pub fn has_no_process(&self) -> bool {
        matches!(self.state, State::Retiring | State::Gone)
    }

    pub fn end_step(&mut self) {
        let Some(task) = &mut self.task else { return };
        task.step += 1;
        self.seen.fill(Bytes::ZERO);
        self.state = State::Paused;
        if task.step == task.job.steps.len() {
            (self.state, self.task) = (State::Idle, None);
        }
    }

    pub fn observe(&mut self, card: usize, bytes: Bytes, has_context: bool) {
        let ordinal = (card + self.rest.len() - self.home) % self.rest.len();
        match (self.state, &self.task) {
            (State::Idle, _) => self.rest[card] = Holding { bytes, has_context },
            (State::Paused, Some(task)) => {
                let beyond_fixtures = bytes - task.job.steps[task.step].kept.on(ordinal);
                self.rest[card].bytes = self.rest[card].bytes.max(beyond_fixtures);
            }
            _ => self.seen[card] = bytes,
        }
        if self.state == State::Idle && !self.has_run {
            self.fresh[card] = self.rest[card];
        }
    }

    /// What no other worker can have of the card: its booking, or more if it has taken more.
    pub fn booked(&self, card: usize) -> Bytes {
        let ordinal = (card + self.rest.len() - self.home) % self.rest.len();
        let need = self.task.as_ref().map(|task| task.job.steps[task.step].need.on(ordinal));
        (self.lasting(card) + need.unwrap_or_default()).max(self.seen[card])
    }

    /// The part of that which stays when its job or its retirement is over.
    pub fn lasting(&self, card: usize) -> Bytes {
        if self.has_no_process() { Bytes::ZERO } else { self.rest[card].bytes }
    }

    pub fn lacking<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = usize> + 'a {
        job.session_fixtures.iter().copied().filter(|it| !self.session_fixtures.contains(it))
    }

    /// How long the job would take here.
    pub fn seconds_for(&self, job: &Job, suite: &Suite) -> f64 {
        job.seconds + self.lacking(job).map(|at| suite.fixtures[at].entry.seconds).sum::<f64>()
    }

    /// What the job would add to this worker's holdings.
    pub fn claims<'a>(
        &'a self,
        job: &'a Job,
        suite: &'a Suite,
        cards: &'a [Card],
    ) -> impl Iterator<Item = Claim> + 'a {
        job.wants.iter().map(move |want| {
            let card = self.card(want.ordinal);
            let kept = self.lacking(job).map(|at| suite.fixtures[at].entry.kept.on(want.ordinal));
            let mut lasting = kept.sum::<Bytes>() + (self.rest[card].bytes - self.lasting(card));
            if want.needs_context && !self.rest[card].has_context {
                lasting += suite.plan.worker.context();
            }
            let least = match job.takes_all() {
                true => cards[card].total - cards[card].others - self.lasting(card),
                false => (lasting + want.least).min(cards[card].most_for(job) - self.lasting(card)),
            };
            let full = least.max(lasting + job.steps[0].need.on(want.ordinal));
            Claim { card, full, least, lasting, is_alone: want.is_alone }
        })
    }
}
