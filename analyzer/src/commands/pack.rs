use std::fs::File;
use std::io::{IsTerminal, stdout};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use super::tell;
use crate::pack::{LIMIT_VARIABLE, Source, limit};
use crate::run::latest;
use crate::units::Bytes;

/// Put a run in one file, which gives the same report on any machine
#[derive(clap::Args)]
#[command(after_help = "Examples:
  gputrace pack -o run.gtpack
  gputrace report run.gtpack -o report.html    # on any machine")]
pub struct Arguments {
    /// A run's folder, or a packed file [default: GPUTRACE_DIR, or the latest under gputrace-runs/]
    run: Option<PathBuf>,
    /// The file to write, by custom NAME.gtpack; - is standard output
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
        let written = write_whole(&output, |file| source.pack(file, !no_source));
        written.with_context(|| format!("cannot pack into {}", output.display()))?
    };
    if size > limit {
        tell(&format!("gputrace: it unpacks to {size}, so raise {LIMIT_VARIABLE} to read it\n"));
    }
    Ok(0)
}

/// The file appears only once it is whole, and only its owner may read it.
fn write_whole(path: &Path, write: impl FnOnce(&File) -> Result<Bytes>) -> Result<Bytes> {
    // A pipe or a device must not be replaced.
    if path.metadata().is_ok_and(|found| !found.is_file()) {
        return write(&File::create(path)?);
    }
    let path = path.canonicalize().or_else(|_| std::path::absolute(path))?;
    // `NamedTempFile::new_in` would name the temporary file in its errors.
    let create = |name: &Path| File::options().write(true).create_new(true).mode(0o600).open(name);
    let file = tempfile::Builder::new().make_in(path.parent().unwrap_or(&path), create)?;
    let size = write(file.as_file())?;
    file.persist(&path)?;
    Ok(size)
}
