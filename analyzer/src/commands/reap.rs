use std::time::Duration;

use anyhow::Result;
use gputrace_format::procfs;

use super::ps::LiveRun;
use super::{TextOrJson, tell};
use crate::live::reap::{self, Reaping};
use crate::live::{Watcher, leftovers};
use crate::render;
use crate::report::Builder;
use crate::units::parse_seconds;

/// List the processes that a run has left on the GPU; with --yes, end exactly those
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: LiveRun,
    /// Send SIGTERM, then SIGKILL, and wait until the memory is back
    #[arg(short, long)]
    yes: bool,
    /// The time between SIGTERM and SIGKILL [default: 3]
    #[arg(long, value_name = "SECONDS", value_parser = parse_seconds)]
    grace: Option<Duration>,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let watcher = arguments.run.watch()?;
    let reaping = reap(&watcher, arguments.yes.then(|| arguments.grace.unwrap_or(reap::GRACE)));
    if watcher.is_partly_elsewhere() {
        tell(
            "gputrace: the run's processes of another machine, boot or container are left alone\n",
        );
    }
    arguments.format.print(&reaping, render::live::reaping)?;
    Ok(reaping.has_failed().into())
}

/// Without `grace`, it only lists.
pub fn reap(watcher: &Watcher, grace: Option<Duration>) -> Reaping {
    let mut ids = leftovers::all(&watcher.analysis);
    ids.retain(|id| watcher.analysis.ledger.processes[*id].start.domain == watcher.machine.domain);
    let targets = reap::targets(&Builder::new(&watcher.analysis, &[]), &ids);
    let mut spared = watcher.view(0).processes;
    spared.retain(|row| row.is_ours() && targets.iter().all(|target| target.pid != row.pid));
    // The card goes on listing a dead process whose memory another keeps.
    spared.retain(|row| procfs::exists(row.pid));
    let reaping = match grace {
        Some(grace) => reap::end(targets, grace),
        None => reap::list(targets),
    };
    Reaping { spared, ..reaping }
}
