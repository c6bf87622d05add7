//! Deaths, stored tracebacks and the parts of a peak, outside tests.

use gputrace_format::{Memory, Observation, Record};
use serde_json::json;

use crate::scenario::*;

fn exit_with(run: &mut Scenario, code: i32) {
    run.record(Record::Exit);
    run.mark(json!({"mark": "exit", "code": code}));
}

fn causes(run: &Scenario) -> Vec<(&'static str, bool)> {
    let mut found = run.report().findings;
    found.retain(|found| found.oom.is_some());
    found.sort_by_key(|found| found.bytes);
    found.iter().map(|found| (found.reason, found.fails)).collect()
}

#[test]
fn a_death_is_a_failing_exit_soon_after_the_failure_with_no_work_between() {
    let cases = [
        (512, 1.0, 1, true),
        (63 * MIB, 299.0, 1, true),
        (64 * MIB, 1.0, 1, false),
        (512, 301.0, 1, false),
        (512, 1.0, 128 + libc::SIGTERM, false),
        (512, 1.0, 128 + libc::SIGABRT, true),
    ];
    for case @ (allocated, seconds, code, is_fatal) in cases {
        let mut run = Scenario::new();
        run.refuse("main:3", 30 * GIB, TOTAL);
        run.allocate("on_error:9", allocated);
        run.wait(seconds);
        exit_with(&mut run, code);
        assert_eq!(causes(&run), [("too-much", is_fatal)], "{case:?}");
    }
}

#[test]
fn a_log_with_no_exit_mark_has_its_death_from_the_collector() {
    let mut run = Scenario::new();
    run.refuse("main:3", 30 * GIB, TOTAL);
    run.exit(RUNNER);
    assert_eq!(causes(&run), [("too-much", false)]);
    run.observe(Observation::Ended { key: run.key(RUNNER), status: Some(1 << 8) });
    assert_eq!(causes(&run), [("too-much", true)]);
}

#[test]
fn only_a_function_that_the_first_exception_has_left_can_be_kept_by_its_traceback() {
    let cases = [
        ("train:2 main:7", "train:3 main:9", "traceback"),
        // The function that caught the exception is still running.
        ("main:5", "train:3 main:9", "too-much"),
        ("load:20 main:6", "train:3 main:9", "too-much"),
    ];
    for case @ (kept_at, second, cause) in cases {
        let mut run = Scenario::new();
        let address = run.segment(16 * GIB);
        run.tensor(kept_at, address, 16 * GIB);
        run.refuse("train:3 main:7", 16 * GIB, 8 * GIB);
        run.refuse(second, 10 * GIB, 8 * GIB);
        assert_eq!(causes(&run), [(cause, false), ("too-much", false)], "{case:?}");
    }
}

#[test]
fn the_parts_are_those_of_the_peak_and_not_of_the_end() {
    let mut run = Scenario::new();
    let module = gputrace_format::ModuleId(0);
    run.record(Record::Python { version: "3.12.0".into(), readable: true, module });
    let address = run.segment(8 * GIB);
    run.tensor("forward:2 main:7", address, 3 * GIB);
    run.tensor("main:5", address + 3 * GIB, GIB);
    run.tensor("/libtorch_python.so", address + 4 * GIB, 2 * GIB);
    run.memory(Memory::TensorEnd { address });
    run.tensor("main:6", address, GIB);
    let parts = run.report().processes[0].devices[0].pytorch_peak_composition.unwrap();
    let words = "2.00 GiB gradients + 3.00 GiB saved activations + 1.00 GiB other";
    assert_eq!(parts.to_string(), words);
}
