use std::path::PathBuf;

use anyhow::Result;

use super::{Runs, emit, tell};
use crate::units::count;

/// Write a run's leaks as a baseline, so that only new or grown ones fail
#[derive(clap::Args)]
pub struct Arguments {
    #[command(flatten)]
    runs: Runs,
    /// Write to FILE, not to standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let baseline = arguments.runs.report()?.baseline();
    emit(&(serde_json::to_string_pretty(&baseline)? + "\n"), arguments.output.as_ref())?;
    if let Some(path) = arguments.output {
        let (leaks, path) = (count(baseline.leaks().len(), "known leak"), path.display());
        tell(&format!(
            "gputrace: wrote {leaks}; to use them, set baseline = \"{path}\" in [tool.gputrace]\n"
        ));
    }
    Ok(0)
}
