//! Turns the ledger and its findings into the report.

use std::cell::{OnceCell, RefCell};
use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

use gputrace_format::{Card, procfs};

use super::symbols::{Resolved, Symbols};
use super::{Kind, Origin, Report, Test, Verdict};
use crate::analysis::Analysis;
use crate::engines::PartTable;
use crate::ledger::{Ledger, Process, ProcessId, SiteId, SpanId, SpanKind, StackRef};
use crate::rules;
use crate::settings::Policies;
use crate::units::{Bytes, count, long_time};
use crate::views::Views;

pub struct Builder<'a> {
    pub analysis: &'a Analysis,
    pub ledger: &'a Ledger,
    pub views: &'a Views,
    pub policies: &'a Policies,
    /// This machine's cards, for a run that did not record their numbers.
    pub(super) cards_here: &'a [Card],
    pub symbols: Rc<Symbols>,
    /// The sites at which any test or fixture has left memory. Only a leak needs these three.
    pub(super) leaking_sites: OnceCell<foldhash::HashSet<SiteId>>,
    pub(super) known_callers: RefCell<super::places::KnownCallers>,
    pub(super) part_table: OnceCell<RefCell<PartTable>>,
}

impl<'a> Builder<'a> {
    pub fn new(analysis: &'a Analysis, cards_here: &'a [Card]) -> Self {
        let Analysis { ledger, views, policies } = analysis;
        let (symbols, leaking_sites, known_callers, part_table) = Default::default();
        Self {
            analysis,
            ledger,
            views,
            policies,
            cards_here,
            symbols,
            leaking_sites,
            known_callers,
            part_table,
        }
    }

    /// `under` limits the tests and their findings to the runners that descend from that pid.
    pub fn report(&self, under: Option<u32>) -> Report {
        let is_wanted = |span: SpanId| {
            let runner = self.ledger.scopes.runner_of_span(span);
            under.is_none_or(|pid| {
                runner.ancestors.iter().chain([&runner.identity]).any(|(_, key)| key.pid == pid)
            })
        };
        let mut judged = rules::judge_run(self.analysis);
        judged.retain(|finding| finding.span.is_none_or(is_wanted));
        let mut by_span = HashMap::<_, Vec<_>>::new();
        judged.iter().for_each(|finding| by_span.entry(finding.span).or_default().push(finding));
        let tests = self
            .ledger
            .scopes
            .spans()
            .filter(|(id, _)| is_wanted(*id) && self.test_name(*id).is_some());
        let tests =
            tests.map(|(id, _)| self.test(id, by_span.remove(&Some(id)).unwrap_or_default()));
        let findings: Vec<_> = judged.iter().map(|finding| self.finding(finding)).collect();
        let mut report = Report {
            schema: 1,
            simulated: self.ledger.simulated,
            verdict: Verdict::of(&findings),
            runs: vec![self.run_part()],
            devices: self.devices(),
            processes: self.processes(),
            tests: tests.collect(),
            engines: self.engines(),
            schedules: self.schedule(is_wanted, &findings).into_iter().collect(),
            timeline: self.timeline(),
            places: Vec::new(),
            findings,
            gaps: Vec::new(),
            listed: Vec::new(),
            notes: self.notes(under.is_some()),
            losses: under.map(|pid| self.losses(pid)).unwrap_or_default(),
        };
        report.find_places();
        report
    }

    /// Adds all the names and source text that a report of this run needs.
    pub fn resolve(&self, resolved: Resolved) -> Resolved {
        let findings = rules::judge_run(self.analysis);
        let with_holders =
            findings.iter().filter(|it| it.reason.is_urgent() || !it.victims.is_empty());
        with_holders.for_each(|found| _ = self.finding(found));
        self.symbols.resolve(&self.ledger.stacks, resolved)
    }

    /// Why the gate of that process cannot vouch for its tests, in a sentence for each cause.
    fn losses(&self, pid: u32) -> Vec<String> {
        let losses = rules::losses(self.ledger, pid).map(|found| self.finding(&found));
        losses.map(|it| format!("{} Fix: {}.", it.message, it.fix.unwrap_or_default())).collect()
    }

    pub fn origin(&self, stack: StackRef) -> Origin {
        self.symbols.origin(&self.ledger.stacks, stack)
    }

    /// A stack's site, as a sentence names it.
    pub(super) fn line(&self, stack: StackRef) -> String {
        let origin = self.origin(stack);
        match (origin.forward_site, origin.distinct_site) {
            (Some(forward), _) => format!("the backward pass of {}", super::place(&forward)),
            (None, Some(site)) => super::place(&site),
            (None, None) => "an unknown line".to_owned(),
        }
    }

    /// The same with its caller, since the line may be in a function that one other line calls.
    pub(super) fn line_and_caller(&self, stack: StackRef) -> String {
        let origin = self.origin(stack);
        let caller =
            origin.caller_of(origin.site.as_ref()).filter(|_| origin.site == origin.distinct_site);
        self.line(stack)
            + &caller.map(|it| format!(" (called from {})", super::place(it))).unwrap_or_default()
    }

    pub(super) fn test_name(&self, id: SpanId) -> Option<String> {
        let span = &self.ledger.scopes[id];
        matches!(span.kind, SpanKind::Test | SpanKind::Section { .. }).then(|| span.name.clone())
    }

    /// A span as a sentence names it.
    pub fn owner_name(&self, id: SpanId) -> String {
        let span = &self.ledger.scopes[id];
        match &span.kind {
            SpanKind::Fixture { scope } => super::wording::fixture_title(&span.name, scope),
            SpanKind::Section { .. } if span.within.is_some() => {
                format!("`{}` in {}", span.name, self.owner_name(self.ledger.scopes.outermost(id)))
            }
            _ if span.attempt > 1 => format!("{} (attempt {})", span.name, span.attempt),
            _ => span.name.clone(),
        }
    }

    pub fn test(&self, id: SpanId, findings: Vec<&rules::Finding>) -> Test {
        let span = &self.ledger.scopes[id];
        let leaks = findings
            .into_iter()
            .filter(|finding| matches!(finding.reason.kind(), Kind::Leak | Kind::Orphan));
        Test {
            run: 0,
            id: span.name.clone(),
            attempt: span.attempt,
            within: span.within.and_then(|within| self.test_name(within)),
            pid: self.ledger.scopes[span.runner].identity.1.pid,
            failed: span.failed,
            raised: span.raised,
            seconds: span.ended.map(|ended| ended.since(span.began).as_secs_f64()),
            peak_bytes: span.peak(),
            leaked_bytes: leaks.map(|finding| finding.bytes).sum(),
            devices: self.test_devices(span),
        }
    }

    fn compaction_note(&self) -> Option<String> {
        let (compaction, first) = (&self.ledger.compaction, self.ledger.processes.values().next()?);
        let length = long_time(compaction.until?.since(first.first_seen));
        let spans = (compaction.spans != 0).then(|| {
            format!(" {} of that time are only counted.", count(compaction.spans as usize, "span"))
        });
        Some(format!(
            "The records up to {length} into the run have been compacted. What is held, the peaks and the counts of allocations are exact. Between the peaks, the timeline shows less than was held.{}",
            spans.unwrap_or_default()
        ))
    }

    /// While a runner sums up, its collector may rightly be at work for others.
    fn notes(&self, is_live: bool) -> Vec<String> {
        let (ledger, samples) = (self.ledger, &self.views.samples);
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
            !ledger.blocks[process.id].tensors.was_hooked
                && ledger.blocks[process.id].tally.devices.values().any(|tally| {
                    tally.torch_peak.allocated == Bytes::ZERO && tally.torch.reserved > Bytes::ZERO
                })
        };
        if let Some(process) = ledger.processes.values().find(is_opaque) {
            notes.push(format!("PyTorch did not report its tensors in {process}, so gputrace saw only its cache there, and a kept tensor would not show."));
        }
        let used_gpu = ledger
            .processes
            .values()
            .any(|process| !ledger.blocks[process.id].tally.devices.is_empty());
        let is_at_work = |id: &ProcessId| is_live && procfs::lives(ledger.processes[*id].start.key);
        if samples.collectors.iter().any(|(id, finished)| !finished && !is_at_work(id)) {
            notes.push("The collector, gputrace's background process, ended before the run, so later samples of the GPUs and exact times of process ends are missing.".to_owned());
        } else if used_gpu && samples.collectors.is_empty() {
            notes.push("No collector (gputrace's background process) ran, so the GPUs were not sampled and untraced processes would not show; `gputrace run` starts one.".to_owned());
        }
        if let Some(cause) = samples.nvml_error.as_ref().filter(|_| used_gpu) {
            notes.push(format!("NVML could not be asked ({cause}), so the GPUs were not sampled and untraced processes would not show."));
        }
        notes.extend(self.compaction_note());
        notes.extend(self.card_notes());
        let unmatched =
            samples.balances.values().flatten().map(|(_, balance)| balance.unmatched).max();
        if let Some(bytes) = unmatched.filter(|bytes| *bytes != Bytes::ZERO) {
            notes.push(format!("NVML listed up to {bytes} under pids that match no process here (`unmatched`), as happens in a container; the run's own processes may be among them."));
        }
        let unresolved = self.symbols.unresolved.borrow();
        if let Some(first) = unresolved.first() {
            let files = count(unresolved.len(), "native file");
            notes.push(format!("Frames of {files}, such as {first}, have no names: this machine lacks the build that ran."));
        }
        notes
    }
}
