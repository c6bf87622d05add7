//! Whose an allocation is: by time and lineage, since pooled workers outlive the test that started
//! them.

use std::collections::BTreeMap;

use gputrace_format::Time;
use gputrace_format::run_directory::{FIXTURE_VARIABLE, TEST_VARIABLE};

use super::ids::RunnerId;
use super::{Ledger, Owner, Process, ProcessId, Runner, Span, SpanKind};

/// The kernel dates a process's start to this many nanoseconds.
const TICK: u64 = 10_000_000;

impl Ledger {
    #[inline]
    pub(super) fn owner_now(&self, process: ProcessId) -> Option<Owner> {
        if self.runner_ids.is_empty() {
            return None;
        }
        let (runner, is_ambiguous) = self.runner_for(&self.processes[process], 0)?;
        Some(Owner { is_ambiguous, ..runner.owner()? })
    }

    /// The nearest ancestor that runs tests, or else any runner, and whether there was a choice.
    fn runner_for(&self, process: &Process, skip: usize) -> Option<(&Runner, bool)> {
        let mut line =
            process.line().skip(skip).filter_map(|identity| self.runner_ids.get(&identity));
        // One whose session is over still claims its descendants, so that no other runner does.
        if let Some(id) = line.find(|id| !self.runners[**id].history.is_empty()) {
            return Some((&self.runners[*id], false));
        }
        // A worker that has not reached its first test is still importing.
        if process
            .line()
            .filter_map(|identity| self.runner_of(identity))
            .next()
            .is_some_and(|runner| runner.identity == process.identity())
        {
            return None;
        }
        let runner = &self.runners[*self.active.first()?];
        Some((runner, self.active.len() > 1 || runner.is_isolated))
    }

    pub(super) fn note_owner(&mut self, id: RunnerId) {
        let runner = &mut self.runners[id];
        let owner = runner.owner();
        if runner.history.last().and_then(|(_, last)| last.as_ref()) != owner.as_ref() {
            runner.history.push((self.now, owner));
        }
    }

    /// What was running when a process was born. A server's later children are the server's.
    pub(super) fn starter(&self, process: &Process) -> Option<Owner> {
        let (runner, is_ambiguous) = self.runner_for(process, 1)?;
        let variables = &process.start.variables;
        let mut between = process
            .line()
            .skip(1)
            .take_while(|identity| *identity != runner.identity)
            .collect::<Vec<_>>();
        between.retain(|_| process.line().any(|identity| identity == runner.identity));
        for identity in between {
            let starter = match self.by_identity.get(&identity) {
                Some(known) => self.processes[*known].started_by.clone(),
                None => {
                    self.at_birth(runner, identity.1.start_ticks, process.start.born, variables)
                }
            };
            let is_wide = |span: &Span| {
                span.ended.is_none()
                    && matches!(span.kind, SpanKind::Import | SpanKind::Fixture { .. })
            };
            if identity.1.start_ticks != 0
                && starter.as_ref().is_none_or(|starter| is_wide(&self.spans[starter.span]))
            {
                return starter;
            }
        }
        let owner =
            self.at_birth(runner, process.start.key.start_ticks, process.start.born, variables)?;
        Some(Owner { is_ambiguous, ..owner })
    }

    /// The kernel's start time is coarse, so within its tick, what the process inherited decides.
    pub(super) fn at_birth(
        &self,
        runner: &Runner,
        ticks: u64,
        at_latest: Time,
        variables: &BTreeMap<String, String>,
    ) -> Option<Owner> {
        let (earliest, latest) = match ticks.saturating_mul(TICK) {
            0 => (Time(at_latest.0.saturating_sub(10 * TICK)), at_latest),
            start => (Time(start).min(at_latest), Time(start.saturating_add(TICK)).min(at_latest)),
        };
        let until = |time| runner.history.partition_point(|(changed, _)| *changed <= time);
        let stretch = &runner.history[until(earliest).saturating_sub(1)..until(latest)];
        let owners = || stretch.iter().rev().filter_map(|(_, owner)| owner.as_ref());
        let fixture = variables.get(FIXTURE_VARIABLE).and_then(|key| runner.fixtures.get(key));
        let is_inherited = |owner: &&Owner| {
            let phase = format!("{:?}", owner.phase).to_lowercase();
            variables.get(TEST_VARIABLE)
                == Some(&format!("{} ({phase})", self.spans[owner.span].name))
        };
        let named = owners().find(|owner| Some(&owner.span) == fixture);
        let named =
            named.or(owners().filter(is_inherited).max_by_key(|owner| owner.fixture.is_some()));
        // With no test in its environment, it may be from before the first.
        let is_early =
            until(earliest) == 0 && !variables.contains_key(TEST_VARIABLE) && runner.is_pytest;
        named.or_else(|| stretch.last().filter(|_| !is_early)?.1.as_ref()).cloned()
    }

    /// A process is not known as a runner until its first test, so what it and its descendants hold
    /// by then is claimed late.
    pub(super) fn begin_import(&mut self, id: RunnerId) {
        let span = self.begin_span(id, SpanKind::Import, "import and collection".to_owned());
        let runner = &mut self.runners[id];
        runner.import = Some(span);
        runner.unfinished.push(span);
        let is_ours = |process: ProcessId| {
            self.processes[process].line().any(|identity| identity == runner.identity)
        };
        let early = self.blocks.all.iter().filter(|(_, block)| {
            let is_unclaimed =
                block.facts.owner.as_ref().is_none_or(|owner| self.spans[owner.span].runner != id);
            is_unclaimed && block.leftovers.is_empty() && is_ours(block.facts.process)
        });
        for block in early.map(|(block, _)| *block).collect::<Vec<_>>() {
            self.hand_over(block, span);
        }
    }
}
