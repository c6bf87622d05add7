//! What a plan says of a suite: the card that it needs, and how long it takes on given cards.

use serde::Serialize;

use super::{Emphasis, Forecast, Plan, Scheduler, Suite, forecast, forecast_best};
use crate::units::Bytes;

/// The tests that need at least this part of what the largest does also decide the card.
const NEARLY: f64 = 0.9;

#[derive(Serialize)]
pub struct Outlook {
    pub tests: usize,
    pub gpu_tests: usize,
    /// With one worker's start.
    pub serial_seconds: f64,
    /// Tests that size themselves are left out of this, since they take what a card has.
    pub smallest_card_bytes: Bytes,
    /// The largest first.
    pub deciding_tests: Vec<Need>,
    /// The most that one test uses.
    pub cards_needed: usize,
    pub self_sizing_tests: Vec<Need>,
    /// Null if no cards were named, and the runs had none.
    pub expected: Option<Expected>,
}

#[derive(Serialize)]
pub struct Need {
    pub id: String,
    /// On one card, with its fixtures and its worker's context.
    pub bytes: Bytes,
    pub cards: usize,
}

#[derive(Serialize)]
pub struct Expected {
    pub cards: Vec<Bytes>,
    #[serde(flatten)]
    pub forecast: Forecast,
    /// They fit none of those cards, and would fail at once.
    pub too_large_tests: Vec<Need>,
}

impl Outlook {
    /// Without `workers`, it finds the best number.
    pub fn of(plan: &Plan, cards: &[Bytes], workers: Option<usize>) -> Self {
        let suite = Suite::whole(plan);
        let least = Vec::from_iter(plan.tests.values().map(|test| plan.smallest_cards(test)));
        let needs = |is_wanted: &dyn Fn(usize) -> bool| {
            let wanted = (0..least.len()).filter(|at| is_wanted(*at));
            let mut needs = Vec::from_iter(wanted.map(|at| Need {
                id: suite.tests[at].id.to_owned(),
                bytes: least[at].largest(),
                cards: least[at].len(),
            }));
            needs.sort_by_key(|need| std::cmp::Reverse(need.bytes));
            needs
        };
        let sizes_itself = Vec::from_iter(plan.tests.values().map(|test| plan.sizes_itself(test)));
        let fixed = least.iter().zip(&sizes_itself).filter(|(_, sizes_itself)| !**sizes_itself);
        let smallest = fixed.map(|(least, _)| least.largest()).max().unwrap_or_default();
        let nearly =
            Bytes((smallest.0 as f64 * NEARLY) as u64).max(plan.worker.import.largest() + Bytes(1));
        let expected = (!cards.is_empty()).then(|| {
            let forecast = match workers {
                Some(workers) => forecast(&suite, cards, workers),
                None => forecast_best(&suite, cards),
            };
            let scheduler = Scheduler::new(&suite, cards, forecast.workers, Emphasis::ALL[0]);
            let too_large_tests = needs(&|at| scheduler.shortfall(at).is_some());
            Expected { cards: cards.to_vec(), forecast, too_large_tests }
        });
        Self {
            tests: plan.tests.len(),
            gpu_tests: plan.tests.values().filter(|test| !plan.need(test).is_empty()).count(),
            serial_seconds: plan.worker.seconds + suite.serial_seconds(),
            smallest_card_bytes: smallest,
            deciding_tests: needs(&|at| !sizes_itself[at] && least[at].largest() >= nearly),
            cards_needed: least.iter().map(|least| least.len()).max().unwrap_or(0),
            self_sizing_tests: needs(&|at| sizes_itself[at]),
            expected,
        }
    }
}
