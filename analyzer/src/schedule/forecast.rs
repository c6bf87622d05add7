//! How long a suite will take: the scheduler itself, run on the plan's times.

use serde::Serialize;

use super::policy::Emphasis;
use super::{Order, Scheduler, Suite};
use crate::units::Bytes;

/// The numbers of workers for each card that `forecast_best` tries.
const WORKERS_PER_CARD: [usize; 6] = [1, 2, 3, 4, 6, 8];
/// More workers are advised only if they save this share of the time.
const WORTHWHILE: f64 = 0.05;
/// A suite with more tests than this has enough small ones to fill the gaps of any order.
const MOST_TESTS_TO_TUNE: usize = 5000;

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Forecast {
    pub workers: usize,
    /// With the workers' start.
    pub seconds: f64,
    /// No schedule of these tests on these cards and workers is shorter. It has no workers' start.
    pub lower_bound_seconds: f64,
}

/// The scheduler whose order of tests gives the shortest run.
pub fn tuned<'a>(suite: &'a Suite<'a>, cards: &[Bytes], workers: usize) -> Scheduler<'a> {
    let with = |emphasis: &Emphasis| Scheduler::new(suite, cards, workers, *emphasis);
    if suite.tests.len() > MOST_TESTS_TO_TUNE {
        return with(&Emphasis::ALL[0]);
    }
    let timed = Emphasis::ALL.iter().map(|emphasis| (play(with(emphasis)), emphasis));
    with(timed.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(&Emphasis::ALL[0], |(_, best)| best))
}

pub fn forecast(suite: &Suite, cards: &[Bytes], workers: usize) -> Forecast {
    let seconds = suite.plan.worker.seconds + play(tuned(suite, cards, workers));
    Forecast { workers, seconds, lower_bound_seconds: lower_bound(suite, cards, workers) }
}

/// For the fewest workers beyond which more gain little.
pub fn forecast_best(suite: &Suite, cards: &[Bytes]) -> Forecast {
    // A part of a large suite has the same mix, and trying each number on all of it takes seconds.
    let stride = suite.groups.len() / (2 * MOST_TESTS_TO_TUNE);
    if stride > 1 {
        let tests = suite.groups.iter().step_by(stride).flat_map(|group| &group.tests);
        let ids = Vec::from_iter(tests.map(|test| suite.tests[*test].id.to_owned()));
        let part = forecast_best(&Suite::new(suite.plan, &ids, &[]), cards);
        return forecast(suite, cards, part.workers);
    }
    let mut best = forecast(suite, cards, cards.len());
    for workers in WORKERS_PER_CARD[1..].iter().map(|each| each * cards.len()) {
        let enough = best.seconds * (1.0 - WORTHWHILE);
        if suite.plan.worker.seconds + lower_bound(suite, cards, workers) < enough {
            let next = forecast(suite, cards, workers);
            best = if next.seconds < enough { next } else { best };
        }
    }
    best
}

/// The largest of bytes times seconds over capacity, seconds over workers, and the longest test.
fn lower_bound(suite: &Suite, cards: &[Bytes], workers: usize) -> f64 {
    let (mut area, mut all, mut longest) = (0.0, 0.0, 0f64);
    let largest = cards.iter().copied().max().unwrap_or_default();
    for test in suite.tests.iter().filter_map(|test| test.entry) {
        let least = test.least_with(suite.plan.fixtures_of(test));
        if least.largest() <= largest && least.len() <= cards.len() {
            area += least.sum().0 as f64 * test.seconds;
            all += test.seconds;
            longest = longest.max(test.seconds);
        }
    }
    let capacity = cards.iter().copied().sum::<Bytes>().0 as f64;
    (area / capacity).max(all / workers as f64).max(longest)
}

/// Runs the schedule to its end, and gives its length.
fn play(mut scheduler: Scheduler) -> f64 {
    enum Event {
        Ready,
        Done,
        Gone,
    }
    let start = scheduler.suite.plan.worker.seconds;
    let mut due: Vec<Option<(f64, Event)>> = Vec::new();
    due.resize_with(scheduler.workers(), || None);
    (0..due.len()).for_each(|worker| scheduler.ready(worker));
    let (mut now, mut end) = (0.0, 0.0);
    loop {
        for order in scheduler.decide(now) {
            match order {
                Order::Run(run) => due[run.worker] = Some((now + run.seconds, Event::Done)),
                Order::Retire(worker) => due[worker] = Some((now, Event::Gone)),
                Order::Start(worker) => due[worker] = Some((now + start, Event::Ready)),
            }
        }
        let Some(next) = due.iter().flatten().map(|it| it.0).reduce(f64::min) else { return end };
        now = next;
        for (worker, due) in due.iter_mut().enumerate() {
            match due.take_if(|(time, _)| *time <= now) {
                Some((_, Event::Ready)) => scheduler.ready(worker),
                Some((_, Event::Gone)) => scheduler.gone(worker, 0),
                Some((_, Event::Done)) => {
                    scheduler.done(worker);
                    end = now;
                }
                None => {}
            }
        }
    }
}
