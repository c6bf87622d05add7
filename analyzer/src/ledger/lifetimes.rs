//! When processes begin and end. A log does not say that its process was killed; other logs do.

use std::time::Duration;

use gputrace_format::{Census, Ending, Observation, Start};

use super::{Gap, Ledger, Manner, Notice, Process, ProcessId, View};
use crate::run::{Identity, LogId};

/// An exec that has not failed after this long has succeeded.
const EXEC_TIME: Duration = Duration::from_millis(100);

impl Ledger {
    pub(super) fn begin_process(
        &mut self,
        log: LogId,
        start: &Start,
        view: &mut impl View,
    ) -> ProcessId {
        let mut process = Process::new(start.clone(), self.now);
        process.parentage.run_ended = self.processes.end_of(process.root()).map(|_| self.now);
        match self.processes.latest(process.identity()).map(|before| (before.id, before.started_by))
        {
            Some((before, started_by)) => {
                process.started_by = started_by;
                self.end_program(before, view);
            }
            None => process.started_by = self.scopes.starter(&self.processes, &process),
        }
        self.add_process(process, Some(log))
    }

    pub(super) fn add_process(&mut self, process: Process, log: Option<LogId>) -> ProcessId {
        self.blocks.add_process();
        self.scopes.add_process();
        self.processes.add(process, log)
    }

    pub(super) fn end_process(
        &mut self,
        id: ProcessId,
        manner: Option<Manner>,
        view: &mut impl View,
    ) {
        self.end_program(id, view);
        self.end_identity(self.processes[id].identity(), manner);
    }

    fn end_identity(&mut self, identity: Identity, manner: Option<Manner>) {
        self.edit_scopes(|scopes, cx| scopes.runner_ends(cx, identity));
        self.processes.note_end(identity, manner, self.now);
    }

    /// The GPU has the program's memory back, but for what other processes keep alive.
    pub(super) fn end_program(&mut self, id: ProcessId, view: &mut impl View) {
        if self.processes[id].ended.is_none() {
            self.edit_scopes(|scopes, cx| scopes.runner_is_ending(cx, id));
            self.pass_on_ended_spans(view);
            view.notice(self, &Notice::ProcessEnding(id));
            self.processes.end(id, self.now);
            self.edit_blocks(|blocks, cx| blocks.end_process(cx, id));
            self.pass_on_changes(view);
        }
    }

    pub(super) fn census(&mut self, observer: ProcessId, census: &Census, view: &mut impl View) {
        let (domain, own) = self.processes[observer].identity();
        self.meet_fork_holders(domain, census, view);
        for id in self.processes.living_ids() {
            let process = self.processes.edit(id);
            let key = process.start.key;
            let is_apart = process.is_collector || process.parentage.fork_of.is_some();
            if process.start.domain != domain || key == own || is_apart {
                continue;
            }
            if let Some(&living) = census.find(key) {
                process.note_parent(living.parent, self.now);
                match process.exec_began {
                    Some(began) if census.began.since(began) > EXEC_TIME => {
                        self.end_program(id, view)
                    }
                    Some(_) => {}
                    None => process.last_seen = process.last_seen.max(census.began),
                }
            } else if process.first_seen < census.began && process.last_seen < census.began {
                self.end_process(id, None, view);
            }
        }
    }

    pub(super) fn observation(
        &mut self,
        collector: ProcessId,
        observation: &Observation,
        view: &mut impl View,
    ) {
        self.processes.edit(collector).is_collector = true;
        let domain = self.processes[collector].start.domain;
        match *observation {
            Observation::Cards { ref cards, simulated } => {
                self.simulated |= simulated;
                cards.iter().flatten().for_each(|card| self.devices.meet_card(card));
            }
            Observation::Sample { ref cards, .. } => {
                cards.iter().for_each(|sample| self.devices.meet_sample(sample))
            }
            Observation::Ended { key, status } => {
                if let Some(id) = self.processes.latest((domain, key)).map(|process| process.id) {
                    self.end_program(id, view);
                }
                self.end_identity((domain, key), status.map(Manner::of));
            }
            Observation::CommandEnded(key) => {
                self.processes.end_run(self.now, |process| process.descends_from((domain, key)))
            }
            // Each launcher of the run tells of the same loss.
            Observation::Lost(loss) if self.gaps.iter().any(|it| it.1 == Gap::Lost(loss)) => {}
            Observation::Lost(loss) => self.note_gap(collector, Gap::Lost(loss)),
            Observation::Log(_) => {}
            Observation::Finished => self.edit_scopes(|scopes, cx| {
                scopes.end_sessions(cx, |runner| runner.identity.0 == domain)
            }),
        }
        view.notice(self, &Notice::Observation { collector, observation });
    }

    pub(super) fn end_log(&mut self, log: LogId, ending: Ending, view: &mut impl View) {
        let Some(id) = self.processes.close_log(log) else { return };
        let gap = match ending {
            Ending::Whole => None,
            Ending::Stopped { dropped, .. } => Some(Gap::Dropped(dropped)),
            Ending::Damaged(damage) => Some(Gap::Damaged(damage)),
        };
        if let Some(gap) = gap {
            self.note_gap(id, gap);
            self.processes.edit(id).lost = true;
            self.end_program(id, view);
            let identity = self.processes[id].identity();
            self.edit_scopes(|scopes, cx| scopes.runner_ends(cx, identity));
            self.pass_on_ended_spans(view);
        } else if self.processes[id].exec_began.is_some() {
            self.end_program(id, view);
        }
        if self.processes[id].ended.is_some() {
            self.blocks.forget_process(id);
        }
    }
}
