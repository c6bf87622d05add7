//! Which span owns an allocation. Both time and lineage decide, since pooled workers outlive the
//! test that started them.

use std::collections::BTreeMap;

use gputrace_format::Time;
use gputrace_format::run_directory::{FIXTURE_VARIABLE, TEST_VARIABLE};

use super::launchers::is_launcher;
use super::{Context, Owner, Runner, Scopes, Span, SpanKind};
use crate::ledger::{Process, ProcessId, Processes, RunnerId, SpanId};

/// The kernel dates a process's start to this many nanoseconds.
const TICK: u64 = 10_000_000;

impl Scopes {
    pub fn owner_now(&self, process: &Process) -> Option<Owner> {
        self.known_owner(process.id).unwrap_or_else(|| self.find_owner(process))
    }

    /// As `owner_now`, without a look at the process if its owner is known.
    #[inline(always)]
    pub(in crate::ledger) fn owner_by_id(
        &self,
        id: ProcessId,
        processes: &Processes,
    ) -> Option<Owner> {
        match self.known_owner(id) {
            Some(owner) => owner,
            None => self.find_owner(&processes[id]),
        }
    }

    #[inline(always)]
    fn known_owner(&self, id: ProcessId) -> Option<Option<Owner>> {
        let (version, owner) = self.owners[id].get();
        (version == self.version).then_some(owner)
    }

    #[cold]
    fn find_owner(&self, process: &Process) -> Option<Owner> {
        let runner = self.runner_for(process, 0);
        let owner = runner
            .and_then(|(runner, is_ambiguous)| Some(Owner { is_ambiguous, ..runner.owner()? }));
        self.owners[process.id].set((self.version, owner));
        owner
    }

    /// The nearest ancestor that runs tests, or else any runner, and whether there was a choice.
    fn runner_for(&self, process: &Process, skip: usize) -> Option<(&Runner, bool)> {
        let mut line =
            process.lineage().skip(skip).filter_map(|identity| self.runner_ids.get(&identity));
        // One whose session is over still claims its descendants, so that no other runner does.
        if let Some(id) = line.find(|id| !self.runners[**id].history.is_empty()) {
            return Some((&self.runners[*id], false));
        }
        // A worker that has not reached its first test is still importing.
        if process
            .lineage()
            .filter_map(|identity| self.runner_of(identity))
            .next()
            .is_some_and(|runner| runner.identity == process.identity())
        {
            return None;
        }
        let runner = &self.runners[*self.active.first()?];
        Some((runner, self.active.len() > 1 || runner.is_isolated))
    }

    /// Call this after any change to a runner.
    pub(super) fn note_owner(&mut self, id: RunnerId, now: Time) {
        let runner = &mut self.runners[id];
        let owner = runner.owner();
        if runner.history.last().and_then(|(_, last)| *last) != owner {
            runner.history.push((now, owner));
        }
        self.version += 1;
    }

    /// What was running when a process was born. A server's later children are the server's, but
    /// a launcher's are not.
    pub(in crate::ledger) fn starter(
        &self,
        processes: &Processes,
        process: &Process,
    ) -> Option<Owner> {
        let (runner, is_ambiguous) = self.runner_for(process, 1)?;
        let variables = &process.start.variables;
        let mut between = process
            .lineage()
            .skip(1)
            .take_while(|identity| *identity != runner.identity)
            .collect::<Vec<_>>();
        between.retain(|_| process.descends_from(runner.identity));
        for (distance, identity) in between.into_iter().enumerate() {
            if is_launcher(&process.start.ancestors[distance..]) {
                continue;
            }
            let starter = match processes.latest(identity) {
                Some(known) => known.started_by,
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

    /// The span in which a process that is not traced was born, if only one runner is at work.
    pub fn running_at_birth(&self, ticks: u64, now: Time) -> Option<SpanId> {
        let [runner] = self.active[..] else { return None };
        let owner = self.at_birth(&self.runners[runner], ticks, now, &BTreeMap::new());
        owner.filter(|_| ticks != 0).map(|owner| owner.span)
    }

    /// The kernel's start time is coarse, so within its tick, what the process inherited decides.
    fn at_birth(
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
        named.or_else(|| stretch.last().filter(|_| !is_early)?.1.as_ref()).copied()
    }

    /// A process is not known as a runner until its first test, so what it and its descendants hold
    /// by then is claimed late.
    pub(super) fn begin_import(&mut self, cx: &mut Context, id: RunnerId) {
        let span = self.begin_span(cx, id, SpanKind::Import, "import and collection".to_owned());
        let runner = &mut self.runners[id];
        runner.import = Some(span);
        runner.unfinished.push(span);
        let early = cx.blocks.live().filter(|(block, held)| {
            held.info.owner.is_none_or(|owner| self.spans[owner.span].runner != id)
                && !self.outlived.contains_key(block)
                && cx.processes[held.info.process].descends_from(self.runners[id].identity)
        });
        for block in early.map(|(block, _)| block).collect::<Vec<_>>() {
            self.hand_over(cx, block, span);
        }
    }
}
