//! When processes begin and end. A log does not say that its process was killed; others' logs do.

use std::time::Duration;

use gputrace_format::{Census, Ending, Start, Time};

use super::ids::BlockId;
use super::{Gap, Identity, Ledger, Process, ProcessId};

/// An exec that has not failed after this long has succeeded.
const EXEC_TIME: Duration = Duration::from_millis(100);

impl Ledger {
    pub(super) fn begin_process(&mut self, start: Start) -> ProcessId {
        let (first_seen, last_seen) = (self.now, self.now);
        let mut process = Process { start, first_seen, last_seen, ..Process::default() };
        let identity = process.identity();
        process.kin.run_ended = self.ends.get(&process.root()).map(|_| self.now);
        let before = self.by_identity.get(&identity).copied();
        process.started_by = match before {
            Some(before) => self.processes[before].started_by.clone(),
            None => self.starter(&process),
        };
        before.inspect(|before| self.end_program(*before));
        let id = self.processes.push(process);
        self.by_identity.insert(identity, id);
        self.living.insert(id);
        id
    }

    pub(super) fn end_process(&mut self, id: ProcessId) {
        self.end_program(id);
        self.runner_ends(self.processes[id].identity());
    }

    pub(super) fn end_identity(&mut self, identity: Identity) {
        if let Some(&id) = self.by_identity.get(&identity) {
            self.end_program(id);
        }
        self.runner_ends(identity);
    }

    /// The card has the program's memory back, but for what others keep alive.
    pub(super) fn end_program(&mut self, id: ProcessId) {
        if !self.living.remove(&id) {
            return;
        }
        self.note_last_holdings(id);
        self.note_fragments(id);
        self.note_outliver(id);
        self.note_possible_refusal(id);
        self.note_snapshot(id);
        self.processes[id].ended = Some(self.now);
        for block in self.blocks_of(id) {
            self.settle_if_unheld(block, id, self.processes[id].last_seen);
        }
    }

    pub(super) fn blocks_of(&self, id: ProcessId) -> Vec<BlockId> {
        let mut blocks = self.processes[id].acquaintance.among(&self.blocks.all);
        blocks.retain(|block| self.blocks.all[block].holders.contains(&id));
        blocks
    }

    pub(super) fn census(&mut self, observer: ProcessId, census: &Census) {
        let (domain, own) = self.processes[observer].identity();
        self.meet_heirs(domain, census);
        for id in self.living.clone() {
            let process = &mut self.processes[id];
            let key = process.start.key;
            let is_apart = process.is_collector || process.kin.heir_of.is_some();
            if process.start.domain != domain || key == own || is_apart {
                continue;
            }
            if let Some(&living) = census.find(key) {
                match process.exec_began {
                    Some(began) if census.began.since(began) > EXEC_TIME => self.end_program(id),
                    Some(_) => {}
                    None => process.last_seen = process.last_seen.max(census.began),
                }
                self.note_parent(id, living);
            } else if process.first_seen < census.began && process.last_seen < census.began {
                self.end_process(id);
                self.note_end((domain, key), None);
            }
        }
    }

    pub(super) fn end_log(&mut self, id: ProcessId, ending: Ending) {
        let gap = match ending {
            Ending::Whole => None,
            Ending::Stopped { dropped, .. } => Some(Gap::Dropped(dropped)),
            Ending::Damaged(damage) => Some(Gap::Damaged(damage)),
        };
        if let Some(gap) = gap {
            self.note_gap(id, gap);
            self.processes[id].lost = true;
            self.end_process(id);
        } else if self.processes[id].exec_began.is_some() {
            self.end_program(id);
        }
        self.processes[id].definitions = Default::default();
        if self.processes[id].ended.is_some() {
            self.processes[id].references = Default::default();
            for block in
                std::mem::take(&mut self.processes[id].acquaintance).among(&self.blocks.all)
            {
                if self.blocks.all[&block].settled && self.blocks.all[&block].facts.process == id {
                    self.blocks.all.remove(&block);
                }
            }
        }
    }

    /// When that process's log broke off, if it did.
    pub fn lost_at(&self, identity: Identity) -> Option<Time> {
        let process = &self.processes[*self.by_identity.get(&identity)?];
        process.ended.filter(|_| process.lost)
    }

    pub fn living(&self) -> impl Iterator<Item = (ProcessId, &Process)> {
        self.living.iter().map(|id| (*id, &self.processes[*id]))
    }
}
