//! From the runs that a command was given to their report.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use gputrace_format::procfs;

use crate::pack::Source;
use crate::report::Report;
use crate::run::{Nodes, latest};
use crate::views::Extra;

/// The report of a run that has just ended, with all that its page needs.
///
/// `under` limits the tests and their findings to the runners that descend from that pid.
pub fn report_of(run: &Path, under: Option<u32>) -> Result<Report> {
    let mut reports = reports_of(run, under, Extra::Timeline)?;
    if under.is_some() {
        let here = procfs::describe_machine().host;
        reports.retain(|report| report.runs[0].host == here);
    }
    Report::merge_all(reports).context("the run has nothing from this machine")
}

fn reports_of(run: &Path, under: Option<u32>, extra: Extra) -> Result<Vec<Report>> {
    let machines = Source::open(run)?.read(extra)?.into_iter();
    Ok(machines.map(|machine| machine.build(|builder| builder.report(under))).collect())
}

#[derive(clap::Args)]
pub struct Runs {
    /// Runs' folders or packed files [default: GPUTRACE_DIR, or the latest under gputrace-runs/]
    #[arg(value_name = "RUN")]
    runs: Vec<PathBuf>,
    /// How many nodes or shards there should be; with fewer, the verdict is incomplete
    #[arg(long, value_name = "N")]
    nodes: Option<usize>,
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
        self.report_with(Extra::Nothing)
    }

    pub fn report_with(self, extra: Extra) -> Result<Report> {
        let (expected, Nodes { present, missing }) = (self.nodes, Nodes::of(&self.paths()?)?);
        let reports: Vec<_> =
            present.iter().map(|run| reports_of(run, None, extra)).collect::<Result<_>>()?;
        let mut report = Report::merge_all(reports.into_iter().flatten().collect())
            .context("no run was given")?;
        report.note_missing(missing, expected);
        Ok(report)
    }

    pub fn one(run: PathBuf) -> Self {
        Self::of(vec![run])
    }

    pub fn of(runs: Vec<PathBuf>) -> Self {
        Self { runs, nodes: None }
    }
}
