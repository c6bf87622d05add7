//! A run's directory: finding it, and reading its logs into a ledger.

mod chunks;
mod locate;
mod logs;
mod nodes;
mod prune;
pub mod secrets;
mod stored;

use std::path::Path;

use anyhow::{Result, bail};
use gputrace_format::Time;

use crate::ledger::{Gap, Ledger};
use crate::rules::Policies;
pub use locate::{ensure_run, has_logs, latest};
pub use logs::Logs;
pub use nodes::Nodes;
pub use prune::prune;
pub use stored::{
    PAGE, PLUGIN_SUMMARY, RUN_SETTINGS, SIMULATOR_STATE, load_policies, make_folder, settings_of,
    store, store_settings,
};

pub struct Run {
    pub ledger: Ledger,
    pub policies: Policies,
}

impl Run {
    /// One for each machine and boot that wrote into the folder, since their clocks differ. Leaves out
    /// what was recorded after `until`.
    pub fn read_each(
        fresh: fn() -> Ledger,
        directory: &Path,
        until: Option<Time>,
    ) -> Result<Vec<Self>> {
        ensure_run(directory)?;
        let mut logs = Logs::new(directory);
        let mut runs = vec![Self::read(fresh(), &mut logs, directory, until)?];
        for boot in logs.other_boots() {
            runs.push(Self::read(
                fresh(),
                &mut Logs::new(directory).of_boot(boot),
                directory,
                until,
            )?);
        }
        Ok(runs)
    }

    fn read(
        mut ledger: Ledger,
        logs: &mut Logs,
        directory: &Path,
        until: Option<Time>,
    ) -> Result<Self> {
        logs.read_all(until.unwrap_or(Time(u64::MAX)), &mut ledger)?;
        logs.note_absent(&mut ledger);
        if ledger.processes.values().len() == 0 {
            let cause = ledger.gaps.iter().find_map(|(_, gap)| match gap {
                Gap::Unreadable(cause) => Some(cause.as_str()),
                _ => None,
            });
            bail!(
                "nothing in {} can be read: {}",
                directory.display(),
                cause.unwrap_or("its logs are empty")
            );
        }
        Ok(Self { policies: load_policies(directory, &ledger)?, ledger })
    }
}
