//! Cards and pytest workers that obey a scheduler, and keep their own books. It panics at any order
//! that would overfill a card or break a promise.

use std::collections::BTreeSet;

use crate::run::Why;
use crate::schedule::{Entry, Order, Run, Scheduler, Suite, tuned};
use crate::units::Bytes;

#[derive(Default)]
struct Process {
    contexts: BTreeSet<usize>,
    fixtures: BTreeSet<String>,
    run: Option<Run>,
    /// When its run is over, or else its start or its exit.
    due: Option<f64>,
    is_up: bool,
    is_leaving: bool,
}

#[derive(Default)]
pub struct Trouble {
    /// Tests take from a third to three times their planned time.
    pub has_wrong_times: bool,
    pub crash_chance: f64,
    /// It holds that much of the first card until that time.
    pub tenant: Option<(Bytes, f64)>,
    pub is_observed: bool,
}

#[derive(Default)]
pub struct Outcome {
    /// For each test: when, on which worker and why.
    pub starts: Vec<Vec<(f64, usize, Option<Why>)>>,
    pub set_ups: Vec<String>,
    pub retirements: usize,
    pub seconds: f64,
}

struct Machine<'a> {
    suite: &'a Suite<'a>,
    cards: &'a [Bytes],
    homes: Vec<usize>,
    processes: Vec<Process>,
    outcome: Outcome,
}

impl Machine<'_> {
    fn ordinal(&self, worker: usize, card: usize) -> usize {
        (card + self.cards.len() - self.homes[worker]) % self.cards.len()
    }

    /// What the worker holds of the card between two tests, and whether it has a context there.
    fn held(&self, worker: usize, card: usize) -> (Bytes, bool) {
        let (process, plan, at) =
            (&self.processes[worker], self.suite.plan, self.ordinal(worker, card));
        let imported = if process.is_up { plan.worker.import.on(at) } else { Bytes::ZERO };
        let has_context = process.contexts.contains(&at);
        let context = if has_context { plan.worker.context() } else { Bytes::ZERO };
        let kept = process.fixtures.iter().map(|key| plan.fixtures[key].kept.on(at));
        (imported.max(context) + kept.sum(), has_context || imported > Bytes::ZERO)
    }

    /// Runs the tests as pytest would, and gives the most that the worker holds of each card.
    fn run(&mut self, run: &Run, now: f64) -> Vec<Bytes> {
        let (suite, nothing) = (self.suite, Entry::default());
        let mut most = vec![Bytes::ZERO; self.cards.len()];
        let following = run.tests[1..].iter().copied().map(Some).chain([run.next]);
        for (&test, next) in run.tests.iter().zip(following) {
            self.outcome.starts[test].push((now, run.worker, run.why));
            let entry = suite.tests[test].entry.filter(|_| run.why != Some(Why::TooLarge));
            let (entry, process) = (entry.unwrap_or(&nothing), &mut self.processes[run.worker]);
            let mut parts = vec![entry];
            for key in entry.fixtures.iter().filter(|key| process.fixtures.insert((*key).clone())) {
                self.outcome.set_ups.push(key.clone());
                parts.push(&suite.plan.fixtures[key]);
            }
            process
                .contexts
                .extend(parts.iter().flat_map(|it| &it.contexts).map(|at| *at as usize));
            for (card, most) in most.iter_mut().enumerate() {
                let at = self.ordinal(run.worker, card);
                let passing = parts.iter().map(|it| it.peak.on(at) - it.kept.on(at)).max();
                *most = (*most).max(self.held(run.worker, card).0 + passing.unwrap_or_default());
            }
            self.processes[run.worker].fixtures.retain(|key| match key.rsplit_once("::") {
                Some((node, _)) => {
                    next.is_some_and(|it| suite.tests[it].id.starts_with(&format!("{node}::")))
                }
                None => true,
            });
        }
        most
    }

    fn check_alone(&self) {
        let runs = || self.processes.iter().filter_map(|process| process.run.as_ref());
        for (one, card) in runs().flat_map(|run| run.alone_on.iter().map(move |at| (run, at))) {
            let card = (self.homes[one.worker] + card) % self.cards.len();
            for other in runs().filter(|other| other.worker != one.worker) {
                let at = self.ordinal(other.worker, card);
                assert!(other.booked.on(at) == Bytes::ZERO && !other.alone_on.contains(&at));
            }
        }
    }
}

pub fn run(
    suite: &Suite,
    cards: &[Bytes],
    workers: usize,
    trouble: &Trouble,
    seed: u64,
) -> Outcome {
    let (mut chance, mut scheduler) =
        (fastrand::Rng::with_seed(seed), tuned(suite, cards, workers));
    scheduler.patience = 10.0;
    let mut machine = Machine {
        suite,
        cards,
        homes: Scheduler::homes(cards, workers),
        processes: (0..workers).map(|_| Process { due: Some(0.0), ..Process::default() }).collect(),
        outcome: Outcome { starts: vec![Vec::new(); suite.tests.len()], ..Outcome::default() },
    };
    let (mut now, mut peaks) = (0.0, vec![Vec::new(); workers]);
    loop {
        for (worker, process) in machine.processes.iter_mut().enumerate() {
            if process.due.take_if(|due| *due <= now).is_none() {
                continue;
            }
            machine.outcome.seconds =
                if process.run.is_some() { now } else { machine.outcome.seconds };
            match process.run.take() {
                Some(run) if chance.f64() < trouble.crash_chance => {
                    let ran = chance.usize(0..=run.tests.len());
                    run.tests[ran..].iter().for_each(|it| _ = machine.outcome.starts[*it].pop());
                    *process = Process { due: Some(now + 1.0), ..Process::default() };
                    scheduler.gone(worker, ran);
                }
                Some(_) => scheduler.done(worker),
                None if process.is_leaving => {
                    *process = Process::default();
                    scheduler.gone(worker, 0);
                }
                None => {
                    process.is_up = true;
                    scheduler.ready(worker);
                }
            }
        }
        let tenant =
            trouble.tenant.filter(|(_, until)| now < *until).map_or(Bytes::ZERO, |it| it.0);
        scheduler.observe_card(0, tenant, Bytes::ZERO);
        for worker in (0..workers).filter(|_| trouble.is_observed) {
            for card in 0..cards.len() {
                let (held, has_context) = machine.held(worker, card);
                scheduler.observe_worker(worker, card, held, has_context);
            }
        }
        for order in scheduler.decide(now) {
            let (Order::Run(Run { worker, .. }) | Order::Retire(worker) | Order::Start(worker)) =
                order;
            let process = &mut machine.processes[worker];
            assert!(process.due.is_none() && process.is_up != matches!(order, Order::Start(_)));
            process.is_leaving = matches!(order, Order::Retire(_));
            machine.outcome.retirements += usize::from(process.is_leaving);
            process.due =
                Some(now + if process.is_leaving { 0.1 } else { suite.plan.worker.seconds });
            if let Order::Run(run) = order {
                let factor =
                    if trouble.has_wrong_times { 3f64.powf(chance.f64() * 2.0 - 1.0) } else { 1.0 };
                process.due = Some(now + run.seconds * factor);
                peaks[worker] = machine.run(&run, now);
                machine.processes[worker].run = Some(run);
            }
        }
        machine.check_alone();
        let runs = || machine.processes.iter().map(|process| process.run.as_ref());
        let is_forced = runs().flatten().any(|run| run.why == Some(Why::NoRoom));
        for (card, total) in
            cards.iter().enumerate().filter(|_| !is_forced && runs().any(|it| it.is_some()))
        {
            let held = runs().zip(0..).map(|(run, worker)| match run {
                Some(_) => peaks[worker][card],
                None => machine.held(worker, card).0,
            });
            let used = held.sum::<Bytes>() + if card == 0 { tenant } else { Bytes::ZERO };
            assert!(used <= *total, "seed {seed}: {used} of card {card} at {now}");
        }
        let dues = machine.processes.iter().filter_map(|process| process.due);
        let next = dues.chain(scheduler.is_waiting().then_some(now + 5.0)).reduce(f64::min);
        let Some(next) = next else { return machine.outcome };
        assert!(next < 1e5, "seed {seed}: the run does not end");
        now = next;
    }
}
