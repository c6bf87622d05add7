use std::io::{IsTerminal, stdout};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::tell;
use super::whole_file::write_whole;
use crate::pack::{LIMIT_VARIABLE, Source, limit};
use crate::run::latest;

const OWNER_ONLY: u32 = 0o600;

/// Put a run in one file, which gives the same report on any machine
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gputrace pack -o run.gtpack
  gputrace report run.gtpack -o report.html    # on any machine")]
pub struct Arguments {
    /// A run's folder, or a packed file [default: GPUTRACE_DIR, or the latest under gputrace-runs/]
    run: Option<PathBuf>,
    /// The file to write, usually NAME.gtpack; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// Leave out the text of source lines; files, functions and line numbers stay
    #[arg(long)]
    no_source: bool,
}

pub fn main(Arguments { run, output, no_source }: Arguments) -> Result<u8> {
    let (run, limit) = (run.map_or_else(latest, Ok)?, limit()?);
    let source = Source::open(&run)?;
    let size = if output.as_os_str() == "-" {
        ensure!(!stdout().is_terminal(), "a packed file is not text; name a file with -o");
        source.pack(stdout().lock(), !no_source)?
    } else {
        let written = write_whole(&output, OWNER_ONLY, |file| source.pack(file, !no_source));
        written.with_context(|| format!("cannot pack into {}", output.display()))?
    };
    if size > limit {
        tell(&format!("gputrace: it unpacks to {size}, so raise {LIMIT_VARIABLE} to read it\n"));
    }
    Ok(0)
}
