//! Turns the ledger and its findings into the report.

use std::collections::{BTreeSet, HashMap};

use gputrace_format::{Card, procfs};

use super::symbols::Symbols;
use super::{Kind, Origin, Report, Test, Verdict};
use crate::ledger::{Ledger, Process, ProcessId, SpanId, SpanKind, StackRef};
use crate::rules::{self, Policies};
use crate::units::{Bytes, count};

pub struct Builder<'a> {
    pub ledger: &'a Ledger,
    pub policies: &'a Policies,
    /// This machine's cards, for a run that did not record their numbers.
    pub(super) cards_here: &'a [Card],
    pub symbols: Symbols,
}

impl<'a> Builder<'a> {
    pub fn new(ledger: &'a Ledger, policies: &'a Policies, cards_here: &'a [Card]) -> Self {
        Self { ledger, policies, cards_here, symbols: Symbols::default() }
    }

    /// `under` limits the tests and their findings to the runners that descend from that pid.
    pub fn report(&self, under: Option<u32>) -> Report {
        let is_wanted = |span: SpanId| {
            let runner = &self.ledger.runners[self.ledger.spans[span].runner];
            under.is_none_or(|pid| {
                runner.ancestors.iter().chain([&runner.identity]).any(|(_, key)| key.pid == pid)
            })
        };
        let mut judged = rules::judge_run(self.ledger, self.policies);
        judged.retain(|finding| finding.span.is_none_or(is_wanted));
        let mut by_span = HashMap::<_, Vec<_>>::new();
        judged.iter().for_each(|finding| by_span.entry(finding.span).or_default().push(finding));
        let tests = self
            .ledger
            .spans
            .iter()
            .filter(|(id, _)| is_wanted(*id) && self.test_name(*id).is_some());
        let tests =
            tests.map(|(id, _)| self.test(id, by_span.remove(&Some(id)).unwrap_or_default()));
        let findings: Vec<_> = judged.iter().map(|finding| self.finding(finding)).collect();
        Report {
            schema: 1,
            simulated: self.ledger.simulated,
            verdict: Verdict::of(&findings),
            runs: vec![self.run_part()],
            devices: self.devices(),
            processes: self.processes(),
            tests: tests.collect(),
            engines: self.engines(),
            timeline: self.timeline(&judged),
            findings,
            notes: self.notes(under.is_some()),
        }
    }

    pub fn origin(&self, stack: StackRef) -> Origin {
        self.symbols.origin(&self.ledger.stacks, stack)
    }

    pub(super) fn test_name(&self, id: SpanId) -> Option<String> {
        let span = &self.ledger.spans[id];
        matches!(span.kind, SpanKind::Test | SpanKind::Section { .. }).then(|| span.name.clone())
    }

    /// A span as a sentence names it.
    pub fn owner_name(&self, id: SpanId) -> String {
        let span = &self.ledger.spans[id];
        match &span.kind {
            SpanKind::Fixture { scope } => format!("the {scope} fixture `{}`", span.name),
            SpanKind::Section { .. } if span.within.is_some() => {
                format!("`{}` in {}", span.name, self.owner_name(self.ledger.outermost(id)))
            }
            _ if span.attempt > 1 => format!("{} (attempt {})", span.name, span.attempt),
            _ => span.name.clone(),
        }
    }

    pub fn test(&self, id: SpanId, findings: Vec<&rules::Finding>) -> Test {
        let span = &self.ledger.spans[id];
        let leaks = findings
            .into_iter()
            .filter(|finding| matches!(finding.reason.kind(), Kind::Leak | Kind::Orphan));
        Test {
            run: 0,
            id: span.name.clone(),
            attempt: span.attempt,
            within: span.within.and_then(|within| self.test_name(within)),
            pid: self.ledger.runners[span.runner].identity.1.pid,
            failed: span.failed,
            seconds: span.ended.map(|ended| ended.since(span.began).as_secs_f64()),
            peak_bytes: span.peak(),
            leaked_bytes: leaks.map(|finding| finding.bytes).sum(),
            devices: self.test_devices(span),
        }
    }

    /// While a runner sums up, its collector may rightly be at work for others.
    fn notes(&self, is_live: bool) -> Vec<String> {
        let (ledger, watch) = (self.ledger, &self.ledger.watch);
        let mut notes = Vec::new();
        if ledger.simulated {
            notes.push(super::SIMULATED.to_owned());
        }
        let pythons = ledger.processes.values().filter_map(|process| process.python.as_ref());
        let unknown: BTreeSet<_> =
            pythons.filter(|(_, readable)| !readable).map(|(version, _)| version).collect();
        for version in unknown {
            notes.push(format!("Python {version} is not a version whose frames gputrace can read, so its stacks are native only."));
        }
        let is_opaque = |process: &&Process| {
            !process.tensors.was_hooked
                && process.tally.devices.values().any(|tally| {
                    tally.torch_peak.allocated == Bytes::ZERO && tally.torch.reserved > Bytes::ZERO
                })
        };
        if let Some(process) = ledger.processes.values().find(is_opaque) {
            notes.push(format!("PyTorch did not tell of its tensors in {process}, so its pool is opaque there and a kept tensor would not show."));
        }
        let used_gpu = ledger.processes.values().any(|process| !process.tally.devices.is_empty());
        let is_at_work = |id: &ProcessId| is_live && procfs::lives(ledger.processes[*id].start.key);
        if watch.collectors.iter().any(|(id, finished)| !finished && !is_at_work(id)) {
            notes.push("The collector did not see the run out, so later samples of the cards and exact times of process ends are missing.".to_owned());
        } else if used_gpu && watch.collectors.is_empty() {
            notes.push("No collector ran, so the cards were not sampled and untraced processes would not show; `gputrace run` starts one.".to_owned());
        }
        if let Some(cause) = watch.nvml_error.as_ref().filter(|_| used_gpu) {
            notes.push(format!("NVML could not be asked ({cause}), so the cards were not sampled and untraced processes would not show."));
        }
        let unmatched =
            watch.balances.values().flatten().map(|(_, balance)| balance.unmatched).max();
        if let Some(bytes) = unmatched.filter(|bytes| *bytes != Bytes::ZERO) {
            notes.push(format!("NVML listed up to {bytes} under pids that are unmatched here, as in a container; the run's own processes may be among them."));
        }
        let unresolved = self.symbols.unresolved.borrow();
        if let Some(first) = unresolved.first() {
            let files = count(unresolved.len(), "native file");
            notes.push(format!("Frames of {files}, such as {first}, have no names: this machine lacks the build that ran."));
        }
        notes
    }
}
