//! One promise at a time.

use super::machine::{Outcome, Trouble, run};
use super::{CARD, fixture, many, plan, test, using};
use crate::run::Why;
use crate::schedule::{Entry, Plan, Scope, Suite, forecast, forecast_best};
use crate::units::Bytes;

fn play(plan: &Plan, cards: &[Bytes], workers: usize) -> Outcome {
    run(&Suite::whole(plan), cards, workers, &Trouble::default(), 0)
}

fn with_tenant(plan: &Plan, size: u64, until: f64) -> Outcome {
    let trouble = Trouble { tenant: Some((Bytes(size << 30), until)), ..Trouble::default() };
    run(&Suite::whole(plan), &[CARD], 2, &trouble, 0)
}

#[test]
fn the_large_test_goes_first_and_small_ones_fill_the_rest() {
    let mut tests = many("a", 10, &test(10.0, &[2.0]));
    tests.push(("z.py::large".to_owned(), test(50.0, &[18.0])));
    let outcome = play(&plan(tests), &[CARD], 4);
    assert_eq!((outcome.starts[10][0].0, outcome.seconds), (0.0, 50.0));
}

#[test]
fn a_stream_of_small_tests_does_not_keep_a_two_card_test_waiting() {
    let mut tests = many("c", 200, &test(3.0, &[5.0]));
    tests.push(("a.py::long".to_owned(), test(100.0, &[20.0])));
    tests.push(("b.py::pair".to_owned(), test(20.0, &[20.0, 20.0])));
    assert!(play(&plan(tests), &[CARD; 2], 6).starts[1][0].0 <= 100.0);
}

#[test]
fn tests_with_no_gpu_memory_run_beside_one_that_is_alone() {
    let mut tests = many("b", 6, &test(10.0, &[]));
    tests.push(("a.py::engine".to_owned(), Entry { sizes_itself: true, ..test(30.0, &[9.0]) }));
    tests.push(("a.py::small".to_owned(), test(5.0, &[1.0])));
    assert_eq!(play(&plan(tests), &[CARD], 3).seconds, 35.0);
}

#[test]
fn a_costly_fixture_is_set_up_once_unless_its_tests_would_hold_up_the_run() {
    for (count, set_ups) in [(6, 1), (400, 8)] {
        let mut plan = plan(many("a", count, &using("a.py::model", test(2.0, &[1.0]))));
        plan.fixtures.insert("a.py::model".to_owned(), fixture(Scope::Module, 3.0, 4.0));
        assert_eq!(play(&plan, &[CARD; 2], 4).set_ups.len(), set_ups);
    }
}

#[test]
fn tied_tests_are_never_parted() {
    let plan = plan(many("a", 100, &test(10.0, &[1.0])));
    let suite = Suite::new(&plan, plan.tests.keys(), &vec![Some("db".to_owned()); 100]);
    assert_eq!(run(&suite, &[CARD], 4, &Trouble::default(), 0).seconds, 1000.0);
}

#[test]
fn workers_make_way_for_a_test_that_needs_the_room_of_their_contexts() {
    let mut plan = plan(many("b", 30, &test(5.0, &[1.0])));
    plan.tests.insert("a.py::whole".to_owned(), test(60.0, &[23.25]));
    plan.worker.import = super::gibibytes(&[0.5]);
    let outcome = play(&plan, &[CARD], 3);
    assert_eq!((outcome.retirements, outcome.starts[0][0].2), (2, None));
    assert!(outcome.seconds < 60.0 + 60.0, "all three are back for the small tests");
}

#[test]
fn a_session_fixture_that_no_test_needs_any_more_leaves_the_card() {
    let mut tests = many("a", 4, &using("model", test(20.0, &[1.0])));
    tests.extend(many("b", 40, &test(10.0, &[10.0])));
    let mut plan = plan(tests);
    plan.fixtures.insert("model".to_owned(), fixture(Scope::Session, 5.0, 10.0));
    let outcome = play(&plan, &[CARD], 2);
    assert_eq!((outcome.retirements, outcome.set_ups.len()), (1, 1));
    assert!(outcome.seconds <= 250.0, "{}", outcome.seconds);
}

#[test]
fn a_test_waits_for_a_tenant_while_others_run_and_then_only_for_a_while() {
    let mut tests = many("b", 4, &test(10.0, &[2.0]));
    tests.push(("a.py::large".to_owned(), test(50.0, &[20.0])));
    let plan = plan(tests);
    let (start, _, why) = with_tenant(&plan, 10, 25.0).starts[0][0];
    assert_eq!((start, why), (25.0, None));
    let (start, _, why) = with_tenant(&plan, 10, f64::INFINITY).starts[0][0];
    assert_eq!((start.round(), why), (30.0, Some(Why::NoRoom)));
}

#[test]
fn a_test_goes_to_the_only_card_that_it_fits_and_fails_if_there_is_none() {
    let plan = plan([("a.py::t", test(9.0, &[30.0])), ("b.py::t", test(9.0, &[48.0]))]);
    let outcome = play(&plan, &[CARD, Bytes(48 << 30)], 2);
    assert_eq!(outcome.starts[0][0].1, 1);
    assert_eq!(outcome.starts[1][0].2, Some(Why::TooLarge));
}

#[test]
fn an_engine_that_was_measured_on_a_larger_card_still_runs() {
    let plan = plan([("a.py::t", Entry { sizes_itself: true, ..test(9.0, &[72.0]) })]);
    assert_eq!(forecast(&Suite::whole(&plan), &[CARD], 2).seconds, 2.0 + 9.0);
}

#[test]
fn no_more_workers_are_advised_than_the_memory_can_keep_busy() {
    let plan = plan(many("a", 60, &test(10.0, &[7.0])));
    let best = forecast_best(&Suite::whole(&plan), &[CARD; 2]);
    assert_eq!((best.workers, best.seconds), (6, 2.0 + 100.0));
}
