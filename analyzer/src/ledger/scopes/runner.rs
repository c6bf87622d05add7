//! Processes that run tests, and the steps of their sessions.

use std::collections::BTreeMap;

use gputrace_format::{Boundary, Phase, Time};

use super::{Context, Owner, Scopes, SpanKind};
use crate::ledger::{NameId, Process, ProcessId, RunnerId, SpanId};
use crate::run::{Identity, Sweep};

#[derive(Default)]
pub struct Runner {
    pub identity: Identity,
    pub ancestors: Vec<Identity>,
    pub is_pytest: bool,
    /// The plugin tells of its fixtures and outcomes.
    pub knows_scopes: bool,
    /// The gate judges each test as it ends, so no later event may excuse one.
    pub is_gated: bool,
    /// The stored settings by which it is judged.
    pub settings: Option<String>,
    /// The runner's process ends with its test.
    pub is_isolated: bool,
    /// The runner has begun a suite, and has not said that its last test has run.
    pub is_in_suite: bool,
    /// An ancestor hands it its tests, as xdist's controller does, and has not ended that suite.
    pub is_in_ancestors_suite: bool,
    /// Its suite ran to the end, so whatever ends its process now ends its session in good order.
    has_run_suite: bool,
    pub import: Option<SpanId>,
    /// The test, then the sections within it.
    pub open: Vec<SpanId>,
    /// The test that ended last, and the fixtures that ended with it.
    pub previous: Option<SpanId>,
    pub closing: Vec<SpanId>,
    /// The section that ended last.
    pub section: Option<SpanId>,
    pub(super) phase: Option<Phase>,
    /// The latest test to reach its call, whose exception pytest keeps until another does.
    pub last_called: Option<SpanId>,
    /// The fixtures whose code is running, innermost last. A test's own fixture has no span.
    pub(super) inside: Vec<Inside>,
    /// The open wide fixtures, by the plugin's key.
    pub(super) fixtures: BTreeMap<String, SpanId>,
    pub(super) sweep: Option<Sweep>,
    /// Each change of owner, for dating the births of processes.
    pub(super) history: Vec<(Time, Option<Owner>)>,
    /// The spans whose session has not ended.
    pub(super) unfinished: Vec<SpanId>,
}

pub struct Inside {
    pub name: NameId,
    pub span: Option<SpanId>,
    /// How many spans were open as it began. A section beyond those is within it.
    pub depth: usize,
}

impl Runner {
    /// Whether it is that process, or descends from it.
    pub fn is_under(&self, root: Identity) -> bool {
        self.identity == root || self.ancestors.contains(&root)
    }

    /// The open test.
    pub fn test(&self) -> Option<SpanId> {
        self.open.first().copied()
    }

    /// Each change of its owner, with the time.
    pub fn owners(&self) -> &[(Time, Option<Owner>)] {
        &self.history
    }

    pub fn is_in_session(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn owner(&self) -> Option<Owner> {
        let innermost = self.inside.iter().rev().filter(|inside| inside.depth >= self.open.len());
        let wide = innermost.filter_map(|inside| inside.span).next();
        let span = wide.or(self.open.last().copied()).or(self.import)?;
        let fixture = self.inside.last().filter(|_| wide.is_none()).map(|inside| inside.name);
        Some(Owner { span, phase: self.phase.unwrap_or(Phase::Call), fixture, is_ambiguous: false })
    }

    /// The last test with the fixtures that ended with it, or within a test, the last section.
    pub fn just_ended(&self) -> Vec<SpanId> {
        match self.open.is_empty() {
            true => self.previous.iter().chain(&self.closing).copied().collect(),
            false => self.section.into_iter().collect(),
        }
    }

    pub(super) fn may_be_ending_fixture(&self) -> bool {
        let is_ending =
            !self.closing.is_empty() || self.inside.iter().any(|inside| inside.span.is_some());
        self.phase == Some(Phase::Teardown) && (is_ending || !self.knows_scopes)
    }
}

impl Scopes {
    /// `generations` is 0 for the process itself, and 1 for its parent.
    pub(in crate::ledger) fn runner_at(
        &mut self,
        process: &Process,
        generations: usize,
    ) -> Option<RunnerId> {
        let mut line = process.lineage().skip(generations);
        let identity = line.next()?;
        Some(*self.runner_ids.entry(identity).or_insert_with(|| {
            self.runners.push(Runner { identity, ancestors: line.collect(), ..Runner::default() })
        }))
    }

    pub(in crate::ledger) fn boundary(
        &mut self,
        cx: &mut Context,
        process: ProcessId,
        boundary: &Boundary,
    ) {
        let process = &cx.processes[process];
        if let Boundary::Setup { test } = boundary
            && self.is_echo(process, test)
        {
            return;
        }
        let Some(id) = self.runner_at(process, 0) else { return };
        let test = self.runners[id].test();
        match (boundary, test) {
            (Boundary::Setup { test }, _) => {
                self.runners[id].is_pytest = true;
                self.begin_test(cx, id, test.clone(), Phase::Setup);
            }
            (Boundary::Process { test }, None) => {
                self.runners[id].is_isolated = true;
                self.begin_test(cx, id, test.clone(), Phase::Call);
                self.runners[id].open.iter().for_each(|test| self.spans[*test].finished = true);
            }
            (Boundary::SessionEnd, _) => self.end_session(cx, self.runners[id].identity),
            (Boundary::Call, Some(test)) => {
                (self.runners[id].phase, self.runners[id].last_called) =
                    (Some(Phase::Call), Some(test))
            }
            (Boundary::Teardown { failed }, Some(test)) => {
                self.runners[id].phase = Some(Phase::Teardown);
                self.spans[test].raised |= *failed;
                // Only the plugin can tell an expected failure from a real one.
                self.spans[test].failed |= *failed && !self.runners[id].knows_scopes;
            }
            (Boundary::TestEnd, Some(test)) => self.spans[test].finished = true,
            _ => {}
        }
        self.note_owner(id, cx.now);
    }

    /// A worker that is sent its runner's environment sets the same value.
    fn is_echo(&self, process: &Process, test: &str) -> bool {
        let mut ancestors =
            process.lineage().skip(1).filter_map(|identity| self.runner_of(identity));
        ancestors
            .any(|runner| runner.open.first().is_some_and(|open| self.spans[*open].name == test))
    }

    pub(super) fn begin_test(
        &mut self,
        cx: &mut Context,
        id: RunnerId,
        name: String,
        phase: Phase,
    ) {
        self.end_test(cx, id, true);
        self.runners[id].has_run_suite = false;
        if let Err(position) = self.active.binary_search(&id) {
            self.active.insert(position, id);
            if !self.runners[id].is_isolated {
                self.begin_import(cx, id);
            }
        }
        let test = self.begin_span(cx, id, SpanKind::Test, name);
        let runner = &mut self.runners[id];
        self.spans[test].is_isolated = runner.is_isolated;
        (runner.open, runner.phase) = (vec![test], Some(phase));
        runner.unfinished.push(test);
        runner.closing.clear();
    }

    /// Ends the open test, its sections, and the fixtures that finished during it.
    pub(super) fn end_test(&mut self, cx: &mut Context, id: RunnerId, finished: bool) {
        let runner = &mut self.runners[id];
        let open = std::mem::take(&mut runner.open);
        (runner.previous, runner.phase, runner.sweep) =
            (open.first().copied().or(runner.previous), None, None);
        runner.inside.clear();
        for span in open.into_iter().rev().chain(runner.closing.clone()) {
            self.spans[span].finished |= finished || self.spans[span].kind != SpanKind::Test;
            self.end_span(cx, span);
        }
    }

    pub(super) fn end_suite(&mut self, id: RunnerId) {
        let runner = &mut self.runners[id];
        runner.has_run_suite |= std::mem::take(&mut runner.is_in_suite);
        let leader = runner.identity;
        let led = self.runners.iter().filter(|(_, runner)| runner.ancestors.contains(&leader));
        for id in led.map(|(id, _)| id).collect::<Vec<_>>() {
            self.runners[id].is_in_ancestors_suite = false;
        }
    }

    /// Call this while the process still holds its memory.
    pub(in crate::ledger) fn runner_is_ending(&mut self, cx: &mut Context, process: ProcessId) {
        let (identity, is_lost) = (cx.processes[process].identity(), cx.processes[process].lost);
        let Some(&id) = self.runner_ids.get(&identity) else { return };
        // What goes with the process was not freed by the gate's collection of garbage.
        self.runners[id].sweep = None;
        // Some suites leave by `os._exit` from `pytest_sessionfinish`, to avoid a hang at exit.
        if self.runners[id].has_run_suite && !is_lost {
            self.end_session(cx, identity);
        }
    }

    /// Ends the sessions of that process and of all its descendants.
    pub(super) fn end_session(&mut self, cx: &mut Context, root: Identity) {
        self.end_sessions(cx, |runner| runner.is_under(root));
    }

    pub(in crate::ledger) fn end_sessions(
        &mut self,
        cx: &mut Context,
        is_ending: impl Fn(&Runner) -> bool,
    ) {
        let ending =
            self.runners.iter().filter(|(_, runner)| runner.is_in_session() && is_ending(runner));
        for id in ending.map(|(id, _)| id).collect::<Vec<_>>() {
            // A teardown that raises gives no sign of its end; an interrupted call never reaches one.
            self.end_scopes(cx, id, self.runners[id].phase == Some(Phase::Teardown));
            for span in std::mem::take(&mut self.runners[id].unfinished) {
                self.spans[span].session_ended = Some(cx.now);
            }
        }
    }

    /// The process has gone, and its memory with it.
    pub(in crate::ledger) fn runner_ends(&mut self, cx: &mut Context, identity: Identity) {
        if let Some(&id) = self.runner_ids.get(&identity) {
            self.end_scopes(cx, id, false);
        }
    }

    fn end_scopes(&mut self, cx: &mut Context, id: RunnerId, finished: bool) {
        self.end_test(cx, id, finished);
        let runner = &mut self.runners[id];
        let fixtures = std::mem::take(&mut runner.fixtures).into_values();
        for span in fixtures
            .chain(std::mem::take(&mut runner.closing))
            .chain(runner.import.take())
            .collect::<Vec<_>>()
        {
            self.spans[span].finished = true;
            self.end_span(cx, span);
        }
        self.active.retain(|active| *active != id);
        self.note_owner(id, cx.now);
    }
}
