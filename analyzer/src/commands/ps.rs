use std::path::PathBuf;

use anyhow::Result;

use super::TextOrJson;
use crate::live::Watcher;
use crate::render;
use crate::run::{ensure_run, has_logs, latest};

/// Show who holds GPU memory now, as a tree, with the test that started each process
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    run: LiveRun,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

#[derive(clap::Args)]
pub struct LiveRun {
    /// A run's folder on this machine [default: GPUTRACE_DIR, or the latest under gputrace-runs/]
    #[arg(value_name = "RUN")]
    run: Option<PathBuf>,
}

impl LiveRun {
    pub fn watch(self) -> Result<Watcher> {
        let directory = self.run.map_or_else(latest, Ok)?;
        ensure_run(&directory)?;
        Watcher::new(Some(&directory))
    }

    /// Where no run was named and there is none, the cards alone.
    pub fn watch_if_any(self) -> Result<Watcher> {
        match self.run.is_some() || latest().is_ok_and(|directory| has_logs(&directory)) {
            true => self.watch(),
            false => Watcher::new(None),
        }
    }
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let view = arguments.run.watch_if_any()?.view(arguments.format == TextOrJson::Json);
    arguments.format.print(&view, render::live::tree).map(|()| 0)
}
