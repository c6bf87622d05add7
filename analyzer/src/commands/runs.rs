//! From the runs that a command was given to their report.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::ledger::Ledger;
use crate::pack::Source;
use crate::report::Report;
use crate::run::latest;

/// `under` limits the tests and their findings to the runners that descend from that pid.
pub fn report_of(run: &Path, under: Option<u32>) -> Result<Report> {
    Ok(Source::open(run)?.read(Ledger::default())?.build(|builder| builder.report(under)))
}

#[derive(clap::Args)]
pub struct Runs {
    /// Runs' folders or packed files [default: GPUTRACE_DIR, or the latest under gputrace-runs/]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
}

impl Runs {
    /// A path that is given twice counts once.
    pub fn paths(mut self) -> Result<Vec<PathBuf>> {
        if self.runs.is_empty() {
            self.runs.push(latest()?);
        }
        let mut seen = std::collections::HashSet::new();
        self.runs.retain(|run| seen.insert(run.canonicalize().unwrap_or_else(|_| run.clone())));
        Ok(self.runs)
    }

    pub fn report(self) -> Result<Report> {
        let reports: Vec<_> =
            self.paths()?.iter().map(|run| report_of(run, None)).collect::<Result<_>>()?;
        Report::merge_all(reports).context("no run was given")
    }
}
