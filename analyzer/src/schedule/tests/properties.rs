//! What holds for any suite.

use fastrand::Rng;

use super::machine::{Trouble, run};
use super::{CARD, fixture, gibibytes, plan, test, using};
use crate::run::Why;
use crate::schedule::{Plan, Scope, Suite, forecast, shards};
use crate::units::Bytes;

/// Evenly spread over the orders of magnitude.
fn between(chance: &mut Rng, least: f64, most: f64) -> f64 {
    least * (most / least).powf(chance.f64())
}

/// Tests with no GPU, small and large ones, engines, two-card tests, and modules with fixtures.
fn mixed(chance: &mut Rng, modules: usize, largest: f64) -> Plan {
    let mut plan = plan::<&str>([]);
    for module in 0..modules {
        let key = format!("m{module}.py::model");
        let has_fixture = chance.f64() < 0.2;
        if has_fixture {
            let (seconds, size) = (between(chance, 0.5, 5.0), between(chance, 0.1, 6.0));
            plan.fixtures.insert(key.clone(), fixture(Scope::Module, seconds, size));
        }
        for number in 0..chance.usize(1..12) {
            let (seconds, size) = (between(chance, 0.1, 60.0), between(chance, 0.1, largest));
            let entry = match chance.usize(..100) {
                _ if has_fixture => using(&key, test(seconds, &[size.min(4.0)])),
                0..15 => test(seconds, &[]),
                15..18 => test(seconds, &[size, size]),
                18..21 => {
                    let engine = test(seconds, &[]);
                    super::Entry { peak: gibibytes(&[21.6]), sizes_itself: true, ..engine }
                }
                _ => test(seconds, &[size]),
            };
            plan.tests.insert(format!("m{module}.py::test[{number}]"), entry);
        }
    }
    plan
}

/// Adds what makes scheduling hard: session fixtures, imports, fixed cards and tests that fill a card.
fn awkward(chance: &mut Rng) -> Plan {
    let modules = chance.usize(1..8);
    let mut plan = mixed(chance, modules, 30.0);
    plan.worker.import = gibibytes(&[[0.0, 0.0, 0.5, 1.0][chance.usize(..4)]]);
    for (name, size) in [("small", 0.3), ("large", 9.0), ("larger", 14.0)] {
        plan.fixtures.insert(name.to_owned(), fixture(Scope::Session, 1.0, size));
    }
    for entry in plan.tests.values_mut().filter(|entry| !entry.sizes_itself) {
        match chance.usize(..40) {
            0..4 => _ = entry.fixtures.insert("small".to_owned()),
            4..6 => _ = entry.fixtures.insert("large".to_owned()),
            6..8 => _ = entry.fixtures.insert("larger".to_owned()),
            8 => entry.chooses_cards = true,
            9 => *entry = test(entry.seconds, &[23.0]),
            10..14 => entry.cache = entry.peak.clone(),
            _ => {}
        }
    }
    plan
}

#[test]
fn each_test_runs_once_and_no_card_overflows_whatever_goes_wrong() {
    let (mut retirements, mut whys) = (0, Vec::new());
    for seed in 0..300 {
        let mut chance = Rng::with_seed(seed);
        let plan = awkward(&mut chance);
        let mut ids = Vec::from_iter(plan.tests.keys().cloned());
        ids.extend((0..chance.usize(..4)).map(|number| format!("new{}.py::t{number}", number / 2)));
        if chance.bool() {
            chance.shuffle(&mut ids);
        }
        let cards = [&[CARD, CARD][..], &[CARD; 3], &[CARD, Bytes(48 << 30)]][chance.usize(..3)];
        let trouble = Trouble {
            has_wrong_times: chance.bool(),
            crash_chance: [0.0, 0.1][chance.usize(..2)],
            tenant: chance.bool().then(|| (Bytes(chance.u64(1..12) << 30), chance.f64() * 300.0)),
            is_observed: chance.bool(),
        };
        let outcome = run(&Suite::new(&plan, &ids, &[]), cards, chance.usize(1..9), &trouble, seed);
        assert!(outcome.starts.iter().all(|starts| starts.len() == 1), "seed {seed}");
        retirements += outcome.retirements;
        whys.extend(outcome.starts.iter().filter_map(|starts| starts[0].2));
    }
    assert!(retirements > 0);
    for why in [Why::Unknown, Why::SizesItself, Why::NoRoom, Why::TooLarge] {
        assert!(whys.contains(&why), "no suite had a test that was {why:?}");
    }
}

#[test]
fn a_run_that_keeps_to_the_plan_takes_the_forecast_time() {
    for seed in 0..20 {
        let plan = mixed(&mut Rng::with_seed(seed), 10, 20.0);
        let (suite, trouble) =
            (Suite::whole(&plan), Trouble { is_observed: true, ..Trouble::default() });
        let outcome = run(&suite, &[CARD; 2], 6, &trouble, seed);
        let expected = forecast(&suite, &[CARD; 2], 6).seconds - plan.worker.seconds;
        // The forecast takes a retired worker to go at once.
        assert!(
            outcome.retirements > 0 || (outcome.seconds - expected).abs() < 1e-6,
            "seed {seed}"
        );
    }
}

#[test]
fn mixed_suites_come_close_to_the_lower_bound() {
    for (seed, workers) in (0..12).zip([4, 6, 8].into_iter().cycle()) {
        let plan = mixed(&mut Rng::with_seed(seed), 60, 20.0);
        let found = forecast(&Suite::whole(&plan), &[CARD; 2], workers);
        let ratio = (found.seconds - plan.worker.seconds) / found.lower_bound_seconds;
        assert!((1.0..1.25).contains(&ratio), "seed {seed}: {ratio}");
    }
}

#[test]
fn shards_take_equal_times_whatever_the_order_of_collection() {
    for seed in 0..4 {
        let mut chance = Rng::with_seed(seed);
        let (plan, count) = (mixed(&mut chance, 150, 20.0), chance.usize(2..6));
        let mut ids = Vec::from_iter(plan.tests.keys().cloned());
        let members = |ids: &[String], shard: usize| {
            let ours = ids.iter().zip(shards(&plan, ids, count)).filter(|(_, its)| *its == shard);
            std::collections::BTreeSet::from_iter(ours.map(|(id, _)| id.clone()))
        };
        let parts = Vec::from_iter((0..count).map(|shard| members(&ids, shard)));
        assert_eq!(parts.iter().map(|part| part.len()).sum::<usize>(), ids.len());
        chance.shuffle(&mut ids);
        assert_eq!(members(&ids, count - 1), parts[count - 1]);
        for (workers, tolerance) in [(1, 1.03), (6, 1.12)] {
            let time = |part| forecast(&Suite::new(&plan, part, &[]), &[CARD; 2], workers).seconds;
            let mut times = Vec::from_iter(parts.iter().map(time));
            times.sort_by(f64::total_cmp);
            assert!(times[count - 1] < times[0] * tolerance, "seed {seed}: {times:?}");
        }
    }
}

#[test]
fn a_plan_reads_back_as_it_was_written() {
    let mut plan = awkward(&mut Rng::with_seed(1));
    plan.tests.insert("a.py::test[\"\\\n é]".to_owned(), test(1.0, &[0.0, 2.0]));
    plan.steady_times(&Plan::default());
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, plan.to_text().unwrap()).unwrap();
    assert_eq!(Plan::read(file.path()).unwrap(), plan);
}
