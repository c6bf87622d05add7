//! What was not seen. Any of these keeps a run from being called clean.

use std::time::Duration;

use gputrace_format::Unseen;

use super::{Evidence, Finding, Reason};
use crate::analysis::Analysis;
use crate::ledger::{Gap, Ledger, ProcessId, Runner, SpanKind};
use crate::settings::node;
use crate::units::Bytes;

#[derive(Clone, Debug)]
pub enum Blind {
    Gap(Gap),
    /// The collector did not run for that long.
    Lapse(Duration),
    UnfinishedTest,
    /// With `is_worker`, the session that never ended is the one that gave this runner its tests.
    UnfinishedSuite {
        pid: u32,
        is_worker: bool,
    },
    /// A process that the run started, and that is not traced.
    Untraced {
        pid: u32,
        name: String,
    },
    /// The GPU counted more for the process than was traced and is allowed to the driver.
    Overhead {
        allowance: Bytes,
    },
    /// What is wrong with a launcher's variable that numbers the nodes.
    NodeVariable(String),
    /// Which node is not in a report of several.
    MissingNode(String),
}

impl Blind {
    pub fn finding(self) -> Finding {
        Finding::new(Reason::Unseen, Evidence::Blind(self))
    }
}

pub(super) fn add(Analysis { ledger, views, policies }: &Analysis, findings: &mut Vec<Finding>) {
    findings.extend(ledger.gaps().iter().map(of_gap));
    for &(collector, lapse) in &views.samples.lapses {
        findings.push(Finding { process: Some(collector), ..Blind::Lapse(lapse).finding() });
    }
    findings.extend(cut_short(ledger));
    for (&(pid, device), other) in views.samples.others.iter().filter(|(_, it)| it.is_descendant) {
        let finding = Blind::Untraced { pid, name: other.name.clone() }.finding();
        findings.push(Finding {
            bytes: other.peak,
            device: Some(device),
            span: other.during,
            ..finding
        });
    }
    let allowance = policies.default.max_overhead;
    for (&(id, device), &bytes) in views.samples.overheads.iter().filter(|it| *it.1 > allowance) {
        let finding = Blind::Overhead { allowance }.finding();
        findings.push(Finding { bytes, process: Some(id), device: Some(device), ..finding });
    }
    let mut nodes = ledger.processes.values().map(|process| node::of(&process.start.variables));
    findings.extend(nodes.find_map(Result::err).map(|cause| Blind::NodeVariable(cause).finding()));
}

/// The records that the whole run has lost, or that `pid` and its descendants have. After such a
/// loss a leak could go unseen, so the gate of that process cannot vouch for its tests.
pub fn losses(ledger: &Ledger, pid: u32) -> impl Iterator<Item = Finding> {
    let is_below = move |id| ledger.processes[id].lineage().any(|(_, key)| key.pid == pid);
    let losses = ledger.gaps().iter().filter(move |(process, gap)| match gap {
        Gap::Lost(_) => true,
        Gap::Unreadable(_)
        | Gap::Dropped(_)
        | Gap::Damaged(_)
        | Gap::Unseen(Unseen::TensorVolume | Unseen::TensorTotals { .. }) => {
            process.is_none_or(is_below)
        }
        _ => false,
    });
    losses.map(of_gap)
}

fn of_gap((process, gap): &(Option<ProcessId>, Gap)) -> Finding {
    Finding { process: *process, ..Blind::Gap(gap.clone()).finding() }
}

/// Tests that did not finish, and then suites that stopped between two tests.
fn cut_short(ledger: &Ledger) -> Vec<Finding> {
    let (mut findings, mut reported) = (Vec::new(), Vec::<&Runner>::new());
    for (id, span) in ledger.scopes.spans().filter(|(_, span)| span.kind == SpanKind::Test) {
        // A test with a process of its own loses nothing by that process's end.
        if span.ended.is_none() || !(span.finished || span.is_isolated) {
            findings.push(Finding { span: Some(id), ..Blind::UnfinishedTest.finding() });
            reported.push(&ledger.scopes[span.runner]);
        }
    }
    // The latest first: a worker's finding names a test, and so can stand for its controller's.
    let mut has_led_one = false;
    for runner in ledger.scopes.runners().rev() {
        let is_led = runner.is_in_ancestors_suite && !runner.is_in_suite;
        let is_known = ledger.processes.lost_at(runner.identity).is_some()
            || reported.iter().any(|other| other.is_under(runner.identity));
        if is_known || !(runner.is_in_suite || is_led) {
            continue;
        }
        if !(is_led && std::mem::replace(&mut has_led_one, true)) {
            let blind = Blind::UnfinishedSuite { pid: runner.identity.1.pid, is_worker: is_led };
            findings.push(Finding { span: runner.test().or(runner.previous), ..blind.finding() });
        }
        reported.push(runner);
    }
    findings
}
