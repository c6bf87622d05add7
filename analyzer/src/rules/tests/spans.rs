//! The rules that judge what a span left.

use gputrace_format::{Domain, Relation};
use insta::assert_snapshot;
use serde_json::json;

use crate::rules::{Reason, judge_run};
use crate::scenario::*;
use crate::units::Bytes;

const ENGINE: u32 = 200;

#[test]
fn a_block_that_outlives_its_test_is_a_leak() {
    let mut run = Scenario::new();
    run.test("test_leaks", |run| run.allocate("test_leaks:3", 64 * MIB));
    run.test("test_sound", |run| {
        let address = run.allocate("test_sound:6", GIB);
        run.free(address);
    });
    assert_snapshot!(run.end().findings());
}

#[test]
fn small_leaks_fail_once_their_place_reaches_the_minimum() {
    let mut run = Scenario::new();
    run.analysis.policies.default.min_leak = Bytes(3 * MIB);
    for name in ["test_a", "test_b", "test_c"] {
        run.test(name, |run| run.allocate(&format!("remember:2 {name}:9"), MIB));
    }
    assert_snapshot!(run.end().findings());
}

#[test]
fn a_block_that_replaces_another_is_no_new_leak() {
    let mut run = Scenario::new();
    let first = run.test("test_a", |run| run.allocate("table:2 test_a:5", 64 * MIB));
    run.test("test_b", |run| {
        run.allocate("table:2 test_b:8", 64 * MIB);
        run.free(first);
    });
    assert_snapshot!(run.end().findings());
}

#[test]
fn what_a_later_collection_frees_is_a_cycle() {
    let mut run = Scenario::with_plugin(false);
    let garbage = run.test("test_a", |run| run.allocate("test_a:3", 64 * MIB));
    run.test("test_b", |run| {
        run.mark(json!({"mark": "collecting", "is_on": true}));
        run.free(garbage);
    });
    assert_snapshot!(run.end().findings());
}

#[test]
fn what_lives_from_import_or_in_a_traceback_does_not_fail() {
    let mut run = Scenario::with_plugin(false);
    run.allocate("<module>:1", GIB);
    run.test("test_fails", |run| {
        let address = run.allocate("test_fails:4", 64 * MIB);
        run.mark(json!({"mark": "failed"}));
        run.mark(json!({"mark": "traceback", "addresses": [address]}));
    });
    assert_snapshot!(run.end().findings());
}

#[test]
fn libraries_keep_their_own_memory_unless_it_piles_up() {
    let mut run = Scenario::new();
    run.test("test_first_use", |run| {
        run.allocate("/libcublas.so test_first_use:2", 32 * MIB);
        run.allocate("/librmm.so test_first_use:3", GIB);
        let segment = run.segment(200 * MIB);
        run.tensor("test_first_use:4", segment, 4 * MIB);
    });
    for name in ["test_a", "test_b", "test_c"] {
        run.test(name, |run| run.allocate(&format!("/libnccl.so group:7 {name}:9"), 512 * MIB));
    }
    assert_snapshot!(run.end().findings());
}

#[test]
fn a_test_may_add_only_a_warm_up_to_a_shared_server() {
    let mut run = Scenario::with_plugin(true);
    run.analysis.policies.default.warm_up = Bytes(256 * MIB);
    run.spawn(ENGINE, |_| {});
    for (name, bytes) in [("test_warms_up", 100 * MIB), ("test_overgrows", GIB)] {
        run.test(name, |run| run.by(ENGINE, |run| run.allocate("serve:5", bytes)));
    }
    assert_snapshot!(run.end().findings());
}

#[test]
fn markers_allow_a_leak_and_limit_a_peak() {
    let mut run = Scenario::with_plugin(true);
    for (name, bytes) in [("test_within", 64 * MIB), ("test_beyond", 65 * MIB)] {
        run.test(name, |run| {
            run.mark(json!({"mark": "allow", "bytes": 64 * MIB}));
            run.allocate(&format!("{name}:3"), bytes);
        });
    }
    run.test("test_peak", |run| {
        run.mark(json!({"mark": "limit", "bytes": GIB}));
        let address = run.allocate("test_peak:3", 2 * GIB);
        run.free(address);
    });
    assert_snapshot!(run.end().findings());
}

#[test]
fn a_baseline_covers_its_place_in_any_test_up_to_its_size() {
    let fills = |run: &mut Scenario, name: &str| {
        run.test(name, |run| run.allocate(&format!("table:2 {name}:9"), 64 * MIB));
    };
    let (mut old, mut new) = (Scenario::new(), Scenario::new());
    fills(&mut old, "test_a");
    new.analysis.policies.default.baseline = old.end().report().baseline();
    fills(&mut new, "test_b");
    fills(&mut new, "test_c");
    assert_snapshot!(new.end().findings());
}

#[test]
fn a_process_whose_parent_is_gone_is_an_orphan() {
    let mut run = Scenario::new();
    run.test("test_serves", |run| {
        run.spawn(ENGINE, |run| run.spawn(ENGINE + 1, |run| run.allocate("load:5", 8 * GIB)));
        run.exit(ENGINE);
    });
    assert_snapshot!(run.end().findings());
}

#[test]
fn memory_that_the_gpu_still_lists_after_its_process_is_a_slow_return() {
    let mut run = Scenario::new();
    let listed = [(ENGINE, 8 * GIB, Relation::Traced)];
    run.test("test_serves", |run| {
        run.spawn(ENGINE, |run| run.allocate("load:5", 8 * GIB));
        run.sample(&listed);
        run.exit(ENGINE);
    });
    run.test("test_next", |run| {
        run.sample(&listed);
        run.wait(0.5);
        run.sample(&[]);
    });
    assert_snapshot!(run.end().findings());
}

/// The reasons for a test that leaves an engine, given what happens in the next test.
fn reasons(domain: u32, later: impl FnOnce(&mut Scenario)) -> Vec<Reason> {
    let mut run = Scenario::new();
    run.test("test_leaves", |run| {
        run.start(ENGINE, Some(RUNNER), Domain(domain));
        run.by(ENGINE, |run| run.allocate("load:5", 2 * GIB));
    });
    run.test("test_next", later);
    let findings = judge_run(&run.analysis).into_iter();
    findings.filter(|finding| finding.bytes.0 > 0).map(|finding| finding.reason).collect()
}

#[test]
fn only_a_sighting_after_the_wait_makes_a_leak() {
    let killed_after = |seconds| {
        reasons(0, |run| {
            run.wait(seconds);
            run.census();
            run.kill(ENGINE);
            run.wait(60.0);
            run.census();
        })
    };
    assert_eq!(reasons(0, |run| run.wait(9.0)), [Reason::Undecided]);
    assert_eq!(killed_after(9.0), [Reason::Late]);
    assert_eq!(killed_after(10.0), [Reason::Leak]);
}

#[test]
fn silence_from_another_namespace_proves_nothing() {
    assert_eq!(reasons(0, |run| _ = run.end()), [Reason::Leak]);
    assert_eq!(reasons(9, |run| _ = run.end()), [Reason::Undecided]);
}
