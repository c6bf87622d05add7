//! How the command that was traced has ended.

use gputrace_format::{Observation, Time};

use crate::ledger::{Ledger, Manner, Notice, View};
use crate::run::Identity;

#[derive(Default)]
pub struct Command {
    /// The process whose end was the last thing that a collector observed.
    just_ended: Option<Identity>,
    /// What each `gputrace run` had started.
    launched: Vec<Identity>,
}

impl Command {
    /// With no `gputrace run`, the commands are the first processes of their lines. Of several, one
    /// that failed counts.
    pub fn ending(&self, ledger: &Ledger) -> Option<(Time, Manner)> {
        let processes = &ledger.processes;
        // A child that was handed only the preload and the folder takes itself for a root.
        let firsts = processes.values().filter(|process| {
            self.launched.is_empty()
                && !process.is_collector
                && process.lineage().skip(1).all(|above| processes.latest(above).is_none())
        });
        let commands = self.launched.iter().copied().chain(firsts.map(|process| process.root()));
        let endings = commands.filter_map(|command| processes.ending_of(command));
        endings.max_by_key(|(at, manner)| (*manner != Manner::Exit(Some(0)), *at))
    }
}

impl View for Command {
    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        let Notice::Observation { collector, observation } = notice else { return };
        let (domain, before) = (ledger.processes[*collector].start.domain, self.just_ended.take());
        match **observation {
            Observation::Ended { key, status: Some(_) } => self.just_ended = Some((domain, key)),
            // A launcher with no command leaves in the same words, after whatever ended last.
            Observation::CommandEnded(launcher) => self.launched.extend(before.filter(|ended| {
                let mut line = ledger.processes.values().filter(|it| it.descends_from(*ended));
                line.all(|it| it.descends_from((domain, launcher)) || it.root() == *ended)
            })),
            _ => {}
        }
    }
}
