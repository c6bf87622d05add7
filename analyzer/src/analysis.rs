//! All that the rules and the report read: the ledger, its views and the run's settings.

use std::path::Path;

use anyhow::{Result, bail};
use gputrace_format::Time;

use crate::ledger::{Gap, Ledger};
use crate::run::{Event, Logs, ensure_run};
use crate::settings::{Policies, load_policies};
use crate::views::{Extra, Views};

#[derive(Default)]
pub struct Analysis {
    pub ledger: Ledger,
    pub views: Views,
    pub policies: Policies,
}

impl Analysis {
    pub fn with(extra: Extra) -> Self {
        Self { views: Views::with(extra), ..Self::default() }
    }

    pub fn apply(&mut self, event: Event) {
        self.ledger.apply(event, &mut self.views);
    }

    /// Call before each look at a run that is being followed, and `Logs::rest` after it. If the run has
    /// been compacted, this starts again from its past and says so. That is what keeps a follower's
    /// memory from growing.
    pub fn wake(&mut self, logs: &mut Logs) -> bool {
        let starts_again = logs.wake();
        if starts_again {
            (self.ledger, self.views) = Default::default();
        }
        starts_again
    }

    /// Gives one analysis for each machine and boot that wrote into the folder, since their clocks
    /// differ. Records that were made after `until` are left out.
    pub fn read_each(directory: &Path, until: Option<Time>, extra: Extra) -> Result<Vec<Self>> {
        ensure_run(directory)?;
        let read = |logs: &mut Logs| Self::with(extra).read(logs, directory, until);
        let mut logs = Logs::new(directory);
        let mut all = vec![read(&mut logs)?];
        for boot in logs.other_boots() {
            all.push(read(&mut Logs::new(directory).of_boot(boot))?);
        }
        Ok(all)
    }

    fn read(mut self, logs: &mut Logs, directory: &Path, until: Option<Time>) -> Result<Self> {
        logs.read_all(until.unwrap_or(Time(u64::MAX)), &mut |event| self.apply(event))?;
        if self.ledger.processes.values().len() == 0 {
            let cause = self.ledger.gaps().iter().find_map(|(_, gap)| match gap {
                Gap::Unreadable(cause) => Some(cause.as_str()),
                _ => None,
            });
            let cause = cause.unwrap_or("its logs are empty");
            bail!("nothing in {} can be read: {cause}", directory.display());
        }
        Ok(Self { policies: load_policies(directory, &self.ledger)?, ..self })
    }

    pub fn reload_policies(&mut self, directory: &Path) -> Result<()> {
        self.policies = load_policies(directory, &self.ledger)?;
        Ok(())
    }
}
