//! From the runs that a command was given to their report.

use std::path::PathBuf;

use anyhow::{Context, Result};

use crate::collector::nvml;
use crate::report::{Builder, Report};
use crate::run::{Run, latest};

/// `under` limits the tests and their findings to the runners that descend from that pid.
pub fn report_of(directory: &std::path::Path, under: Option<u32>) -> Result<Report> {
    let Run { ledger, policies } = Run::read(directory)?;
    let is_numbered = ledger.devices.values().all(|device| device.index.is_some());
    let cards = if is_numbered { Vec::new() } else { nvml::cards_here() };
    Ok(Builder::new(&ledger, &policies, &cards).report(under))
}

#[derive(clap::Args)]
pub struct Runs {
    /// Folders of runs [default: GPUTRACE_DIR, or the latest under gputrace-runs/]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
}

impl Runs {
    /// A run that is given twice counts once.
    pub fn report(mut self) -> Result<Report> {
        if self.runs.is_empty() {
            self.runs.push(latest()?);
        }
        let mut seen = std::collections::HashSet::new();
        self.runs.retain(|run| seen.insert(run.canonicalize().unwrap_or_else(|_| run.clone())));
        let reports: Vec<_> =
            self.runs.iter().map(|run| report_of(run, None)).collect::<Result<_>>()?;
        Report::merge_all(reports).context("no run was given")
    }
}
