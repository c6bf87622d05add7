//! Processes that run tests, and the steps of their sessions.

use std::collections::BTreeMap;
use std::sync::Arc;

use gputrace_format::{Boundary, Phase, Time};

use super::ids::RunnerId;
use super::{Identity, Ledger, Owner, ProcessId, SpanId, SpanKind, Sweep};

#[derive(Default)]
pub struct Runner {
    pub identity: Identity,
    pub ancestors: Vec<Identity>,
    pub(super) is_pytest: bool,
    /// The plugin tells of its fixtures and outcomes.
    pub knows_scopes: bool,
    /// It judges each test as it ends, so no later event may excuse one.
    pub is_gated: bool,
    /// The stored settings by which it is judged.
    pub settings: Option<String>,
    /// Its process ends with its test.
    pub is_isolated: bool,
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
    pub name: Arc<str>,
    pub span: Option<SpanId>,
    /// How many spans were open as it began. A section beyond those is within it.
    pub depth: usize,
}

impl Runner {
    /// Whether it is that process, or descends from it.
    pub fn is_under(&self, root: Identity) -> bool {
        self.identity == root || self.ancestors.contains(&root)
    }

    pub fn is_in_session(&self) -> bool {
        !self.unfinished.is_empty()
    }

    pub fn owner(&self) -> Option<Owner> {
        let innermost = self.inside.iter().rev().filter(|inside| inside.depth >= self.open.len());
        let wide = innermost.filter_map(|inside| inside.span).next();
        let span = wide.or(self.open.last().copied()).or(self.import)?;
        let fixture =
            self.inside.last().filter(|_| wide.is_none()).map(|inside| inside.name.clone());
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

impl Ledger {
    /// `generations` is 0 for the process itself, and 1 for its parent.
    pub(super) fn runner_at(&mut self, process: ProcessId, generations: usize) -> Option<RunnerId> {
        let mut line = self.processes[process].line().skip(generations);
        let identity = line.next()?;
        Some(*self.runner_ids.entry(identity).or_insert_with(|| {
            self.runners.push(Runner { identity, ancestors: line.collect(), ..Runner::default() })
        }))
    }

    pub fn runner_of(&self, identity: Identity) -> Option<&Runner> {
        self.runner_ids.get(&identity).map(|id| &self.runners[*id])
    }

    pub(super) fn boundary(&mut self, process: ProcessId, boundary: Boundary) {
        if let Boundary::Setup { test } = &boundary
            && self.is_echo(process, test)
        {
            return;
        }
        let Some(id) = self.runner_at(process, 0) else { return };
        let test = self.runners[id].open.first().copied();
        match (boundary, test) {
            (Boundary::Setup { test }, _) => {
                self.runners[id].is_pytest = true;
                self.begin_test(id, test, Phase::Setup);
            }
            (Boundary::Process { test }, None) => {
                self.runners[id].is_isolated = true;
                self.begin_test(id, test, Phase::Call);
                self.runners[id].open.iter().for_each(|test| self.spans[*test].finished = true);
            }
            (Boundary::SessionEnd, _) => self.end_session(self.runners[id].identity),
            (Boundary::Call, Some(test)) => {
                (self.runners[id].phase, self.runners[id].last_called) =
                    (Some(Phase::Call), Some(test))
            }
            (Boundary::Teardown { failed }, Some(test)) => {
                self.runners[id].phase = Some(Phase::Teardown);
                self.spans[test].failed |= failed;
            }
            (Boundary::TestEnd, Some(test)) => self.spans[test].finished = true,
            _ => {}
        }
        self.note_owner(id);
    }

    /// A worker that is sent its runner's environment sets the same value.
    fn is_echo(&self, process: ProcessId, test: &str) -> bool {
        let mut ancestors =
            self.processes[process].line().skip(1).filter_map(|identity| self.runner_of(identity));
        ancestors
            .any(|runner| runner.open.first().is_some_and(|open| self.spans[*open].name == test))
    }

    pub(super) fn begin_test(&mut self, id: RunnerId, name: String, phase: Phase) {
        self.end_test(id, true);
        if self.active.insert(id) && !self.runners[id].is_isolated {
            self.begin_import(id);
        }
        let test = self.begin_span(id, SpanKind::Test, name);
        let runner = &mut self.runners[id];
        self.spans[test].is_isolated = runner.is_isolated;
        (runner.open, runner.phase) = (vec![test], Some(phase));
        runner.unfinished.push(test);
        runner.closing.clear();
    }

    /// Ends the open test, its sections, and the fixtures that finished during it.
    pub(super) fn end_test(&mut self, id: RunnerId, finished: bool) {
        let runner = &mut self.runners[id];
        let open = std::mem::take(&mut runner.open);
        (runner.previous, runner.phase, runner.sweep) =
            (open.first().copied().or(runner.previous), None, None);
        runner.inside.clear();
        for span in open.into_iter().rev().chain(runner.closing.clone()) {
            self.spans[span].finished |= finished || self.spans[span].kind != SpanKind::Test;
            self.end_span(span);
        }
    }

    /// Ends the sessions of that process and of all its descendants.
    pub(super) fn end_session(&mut self, root: Identity) {
        self.end_sessions(|runner| runner.is_under(root));
    }

    pub(super) fn end_sessions(&mut self, is_ending: impl Fn(&Runner) -> bool) {
        let ending =
            self.runners.iter().filter(|(_, runner)| runner.is_in_session() && is_ending(runner));
        for id in ending.map(|(id, _)| id).collect::<Vec<_>>() {
            // A teardown that raises gives no sign of its end; an interrupted call never reaches one.
            self.end_scopes(id, self.runners[id].phase == Some(Phase::Teardown));
            for span in std::mem::take(&mut self.runners[id].unfinished) {
                self.spans[span].session_ended = Some(self.now);
            }
        }
    }

    /// The process has gone, and its memory with it.
    pub(super) fn runner_ends(&mut self, identity: Identity) {
        if let Some(&id) = self.runner_ids.get(&identity) {
            self.end_scopes(id, false);
        }
    }

    fn end_scopes(&mut self, id: RunnerId, finished: bool) {
        self.end_test(id, finished);
        let runner = &mut self.runners[id];
        let fixtures = std::mem::take(&mut runner.fixtures).into_values();
        for span in fixtures
            .chain(std::mem::take(&mut runner.closing))
            .chain(runner.import.take())
            .collect::<Vec<_>>()
        {
            self.spans[span].finished = true;
            self.end_span(span);
        }
        self.active.remove(&id);
        self.note_owner(id);
    }
}
