//! The rules that judge a whole run.

use gputrace_format::{Boundary, Domain, KvCall, Memory, Observation, Record, Relation, Unseen};
use insta::assert_snapshot;

use crate::scenario::*;

const ENGINE: u32 = 200;

#[test]
fn a_process_that_outlives_the_run_by_the_wait_fails_it() {
    let mut run = Scenario::new();
    run.spawn(ENGINE, |run| run.allocate("load:5", 8 * GIB));
    run.observe(Observation::Cards { cards: Ok(Vec::new()), simulated: true });
    run.exit(RUNNER);
    run.wait(11.0);
    run.by(COLLECTOR, Scenario::census);
    assert_snapshot!(run.findings());
}

#[test]
fn a_failure_is_listed_under_the_leak_that_caused_it() {
    let mut run = Scenario::new();
    run.test("test_leaks", |run| run.allocate("test_leaks:3", 20 * GIB));
    run.test("test_victim", |run| run.refuse("test_victim:6", 8 * GIB, 4 * GIB));
    run.test("test_too_big", |run| run.refuse("test_too_big:9", 30 * GIB, 4 * GIB));
    assert_snapshot!(run.end().findings());
}

#[test]
fn a_failure_that_a_retry_undoes_is_no_finding() {
    let mut run = Scenario::new();
    run.refuse("main:3", 8 * GIB, GIB);
    assert_eq!(run.report().findings.len(), 1);
    run.allocate("main:3", 8 * GIB);
    assert_eq!(run.findings(), "");
}

#[test]
fn an_idle_cache_starves_another_process() {
    let mut run = Scenario::new();
    run.spawn(ENGINE, |run| {
        let address = run.segment(20 * GIB);
        run.tensor("load:5", address, 20 * GIB);
        run.memory(Memory::TensorEnd { address });
    });
    run.refuse("main:3", 8 * GIB, 4 * GIB);
    assert_snapshot!(run.findings());
}

#[test]
fn contexts_and_other_tenants_are_only_listed() {
    let mut run = Scenario::new();
    run.context("main:1");
    run.sample(&[(7, 3 * GIB, Relation::Foreign { name: "trainer".into() })]);
    assert_snapshot!(run.findings());
}

#[test]
fn a_kv_cache_that_stays_full_names_the_test_that_filled_it() {
    let mut run = Scenario::new();
    let call = |run: &mut Scenario, call| {
        run.record(Record::KvCache { context: 8, held: 500, capacity: 512, call })
    };
    run.test("test_fills", |run| call(run, KvCall::Fitted));
    for name in ["test_a", "test_b"] {
        run.test(name, |run| {
            let origin = run.origin("ask:4");
            call(run, KvCall::Refused { batch: Some(40), origin });
        });
    }
    assert_snapshot!(run.end().findings());
}

#[test]
fn a_process_that_ends_while_it_is_sampled_is_not_called_untraced() {
    let mut run = Scenario::new();
    run.start(7, Some(RUNNER), Domain(0));
    run.by(7, |run| run.allocate("main:1", GIB));
    let start_ticks = run.key(7).start_ticks;
    run.exit(7);
    run.sample(&[(7, GIB, Relation::Untraced { name: "python".into(), start_ticks })]);
    assert!(run.analysis.views.samples.others.is_empty());

    let start_ticks = start_ticks + 1;
    run.sample(&[(7, GIB, Relation::Untraced { name: "python".into(), start_ticks })]);
    assert_eq!(run.analysis.views.samples.others.len(), 1, "another process has taken the pid");
}

#[test]
fn what_was_not_seen_makes_a_run_incomplete() {
    let mut run = Scenario::new();
    run.allocate("main:1", GIB);
    run.record(Record::Unseen(Unseen::NewerSignature { call: "cuMemAlloc_v9".into() }));
    let untraced = Relation::Untraced { name: "worker".into(), start_ticks: 0 };
    for pause in [0.2, 30.0, 0.2] {
        run.sample(&[(7, GIB, untraced.clone()), (RUNNER, 6 * GIB, Relation::Traced)]);
        run.wait(pause);
    }
    run.record(Record::Boundary(Boundary::Setup { test: "test_hangs".into() }));
    assert_snapshot!(run.findings());
}
