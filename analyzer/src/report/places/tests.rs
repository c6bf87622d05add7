//! Which findings make one place, on made-up records.

use proptest::prelude::*;
use serde_json::json;

use super::Place;
use crate::report::{Kind, Report};
use crate::scenario::*;
use crate::units::Bytes;

/// Each place that fails, as its line, its MiB and how many tests it has.
fn to_mend(report: &Report) -> Vec<(u32, u64, usize)> {
    let line = |place: &Place| place.site.as_ref().and_then(|site| site.line).unwrap_or(0);
    let failing = report.places.iter().filter(|place| place.fails);
    failing.map(|place| (line(place), place.bytes.0 / MIB, place.tests.len())).collect()
}

fn kept_by(run: &mut Scenario, address: u64, holder: &str) {
    let text = format!("kept by {holder}");
    run.mark(json!({"mark": "judge"}));
    run.mark(json!({"mark": "explain", "addresses": [address], "text": text}));
}

#[test]
fn the_cases_of_one_test_are_one_place() {
    let mut run = Scenario::new();
    for case in 0..5 {
        run.test(&format!("test_a[{case}]"), |run| run.allocate("test_a:11", 300 * MIB));
    }
    let report = run.end().report();
    assert_eq!(to_mend(&report), [(11, 1500, 5)]);
    assert_eq!(report.places[0].message, "1.46 GiB on GPU 0, left by 5 tests.");
    assert!(report.headline().starts_with("1 place to mend (5 tests,"), "{}", report.headline());
}

#[test]
fn a_helper_that_sound_tests_call_too_is_not_the_line_to_mend() {
    let mut run = Scenario::new();
    run.test("test_sound", |run| {
        let address = run.allocate("mib:3 test_sound:8", GIB);
        run.free(address);
    });
    run.test("test_a", |run| run.allocate("mib:3 test_a:11", 300 * MIB));
    run.test("test_b", |run| run.allocate("mib:3 test_b:12", 900 * MIB));
    let report = run.end().report();
    assert_eq!(to_mend(&report), [(12, 900, 1), (11, 300, 1)]);
    assert_eq!(report.places[0].through[0].line, Some(3));
}

#[test]
fn nor_is_a_function_that_only_such_a_helper_calls() {
    let mut run = Scenario::new();
    run.test("test_sound", |run| {
        let address = run.allocate("empty:2 mib:5 test_sound:8", GIB);
        run.free(address);
    });
    run.test("test_a", |run| run.allocate("empty:2 mib:5 test_a:11", 300 * MIB));
    let report = run.end().report();
    assert_eq!(to_mend(&report), [(11, 300, 1)]);
    assert_eq!(report.findings[0].origin.distinct_site, report.places[0].site);
}

#[test]
fn a_model_whose_other_lines_are_sound_still_has_its_leak_at_its_own_line() {
    let mut run = Scenario::new();
    run.test("test_sound", |run| {
        let address = run.allocate("forward:2 infer:5 test_sound:8", GIB);
        run.free(address);
    });
    run.test("test_a", |run| run.allocate("forward:3 infer:5 test_a:11", 300 * MIB));
    assert_eq!(to_mend(&run.end().report()), [(3, 300, 1)]);
}

#[test]
fn a_function_that_leaks_for_every_caller_is_one_place() {
    let mut run = Scenario::new();
    run.test("test_a", |run| run.allocate("remember:3 test_a:11", 300 * MIB));
    run.test("test_b", |run| run.allocate("remember:3 test_b:12", 900 * MIB));
    assert_eq!(to_mend(&run.end().report()), [(3, 1200, 2)]);
}

#[test]
fn a_helper_whose_memory_goes_to_different_variables_is_passed_over() {
    let mut run = Scenario::with_plugin(true);
    for (name, line, holder) in [("test_a", 11, "suite.HISTORY[0]"), ("test_b", 12, "suite.MODEL")]
    {
        run.test(name, |run| {
            let address = run.allocate(&format!("mib:3 {name}:{line}"), line * MIB);
            kept_by(run, address, holder);
        });
    }
    assert_eq!(to_mend(&run.end().report()), [(12, 12, 1), (11, 11, 1)]);
}

#[test]
fn what_a_function_stores_in_one_global_for_several_tests_is_one_place() {
    let mut run = Scenario::with_plugin(true);
    for (name, line) in [("test_a", 11), ("test_b", 12)] {
        run.test(name, |run| {
            let address = run.allocate(&format!("{name}:{line}"), line * MIB);
            kept_by(run, address, &format!("suite.LOG[{line}]"));
        });
    }
    assert_eq!(to_mend(&run.end().report()), [(12, 23, 2)]);
}

#[test]
fn two_lines_of_one_test_are_two_places() {
    let mut run = Scenario::new();
    run.test("test_a", |run| {
        run.allocate("test_a:3", 20 * MIB);
        run.allocate("test_a:4", 10 * MIB);
    });
    assert_eq!(to_mend(&run.end().report()), [(3, 20, 1), (4, 10, 1)]);
}

#[test]
fn an_abandoned_process_is_one_place_with_its_victims() {
    let mut run = Scenario::new();
    run.test("test_a", |run| {
        run.spawn(200, |run| {
            run.allocate("load:3 serve:20", 4 * GIB);
            run.allocate("cache:9 serve:21", 16 * GIB);
        })
    });
    for (name, free) in [("test_b", 4 * GIB), ("test_c", 3 * GIB)] {
        run.test(name, |run| run.refuse(&format!("{name}:5"), 8 * GIB, free));
    }
    run.end();
    run.wait(20.0);
    run.census();
    let report = run.report();
    let [place] = &report.places[..] else { panic!("{:#?}", report.places) };
    assert_eq!((place.bytes, place.victim_findings.len()), (Bytes(20 * GIB), 2));
    assert!(place.effects[0].contains("between 3.00 GiB and 4.00 GiB"), "{:?}", place.effects);
}

#[test]
fn a_test_that_is_too_big_is_counted_apart_and_has_no_victims() {
    let mut run = Scenario::new();
    for case in 0..2 {
        run.test(&format!("test_big[{case}]"), |run| {
            run.refuse("test_big:5", 30 * GIB, TOTAL);
            run.mark(json!({"mark": "failed"}));
        });
    }
    run.test("test_big[expects it]", |run| run.refuse("test_big:5", 30 * GIB, TOTAL));
    let report = run.end().report();
    let [place] = &report.places[..] else { panic!("{:#?}", report.places) };
    assert_eq!((place.bytes, place.victims.len()), (Bytes(30 * GIB), 0));
    assert!(report.headline().contains("2 tests that are too big"), "{}", report.headline());
}

proptest! {
    #![proptest_config(seeded(64))]

    #[test]
    fn each_finding_is_shown_exactly_once_and_no_byte_is_lost(
        tests in prop::collection::vec(prop::collection::vec((0..3u32, 0..3u32, 0..40u64, any::<bool>()), 0..4), 1..6)
    ) {
        let mut run = Scenario::new();
        for (number, allocations) in tests.iter().enumerate() {
            run.test(&format!("test_{}[{number}]", number % 2), |run| {
                for (helper, line, size, is_freed) in allocations {
                    let stack = format!("helper{helper}:{helper} test_{}:{}", number % 2, 10 + line);
                    let address = run.allocate(&stack, size * MIB + 512);
                    is_freed.then(|| run.free(address));
                }
            });
        }
        let report = run.end().report();
        let in_places = report.places.iter().chain(&report.gaps);
        let in_places = in_places.flat_map(|it| it.findings.iter().chain(&it.victim_findings));
        let mut shown: Vec<_> =
            in_places.chain(report.listed.iter().flat_map(|sum| &sum.findings)).copied().collect();
        shown.sort();
        prop_assert_eq!(shown, Vec::from_iter(0..report.findings.len()));
        let leaks = report.findings.iter().filter(|it| it.fails && it.kind == Kind::Leak);
        let places = report.places.iter().filter(|it| it.fails);
        prop_assert_eq!(leaks.map(|it| it.bytes).sum::<Bytes>(), places.map(|it| it.bytes).sum());
    }
}
