//! Which folder is the run, and whether it is one.

use std::fs::read_dir;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use gputrace_format::run_directory::{
    DEFAULT_PARENT, DIRECTORY_VARIABLE, LOG_EXTENSION, LOST_EXTENSION,
};

const WHY_NONE: &str =
    "A process writes a log only once it uses CUDA or runs a test, with the library preloaded";

pub fn has_logs(directory: &Path) -> bool {
    let is_log = |path: PathBuf| {
        path.extension().is_some_and(|found| found == LOG_EXTENSION || found == LOST_EXTENSION)
    };
    read_dir(directory).is_ok_and(|entries| entries.flatten().any(|entry| is_log(entry.path())))
}

/// The run that `GPUTRACE_DIR` names, or else the newest in the default folder.
pub fn latest() -> Result<PathBuf> {
    if let Some(named) = std::env::var_os(DIRECTORY_VARIABLE).filter(|named| !named.is_empty()) {
        return Ok(named.into());
    }
    let runs = read_dir(DEFAULT_PARENT).into_iter().flatten().flatten().map(|entry| entry.path());
    let newest = runs.filter(|path| has_logs(path)).max_by_key(|path| began(path));
    newest.with_context(|| {
        format!("there is no run in ./{DEFAULT_PARENT}; name its folder. {WHY_NONE}")
    })
}

/// Orders runs. A name begins with the day and the second at which its run began.
pub fn began(run: &Path) -> impl Ord + use<> {
    let name = run.file_name().unwrap_or_default().to_string_lossy();
    let second: Vec<_> = name.split('-').take(2).map(str::to_owned).collect();
    (second, run.metadata().and_then(|found| found.modified()).ok())
}

pub fn ensure_run(directory: &Path) -> Result<()> {
    let shown = directory.display();
    ensure!(directory.exists(), "{shown} does not exist. {WHY_NONE}");
    ensure!(
        directory.is_dir(),
        "{shown} is a file, and a run is a folder of .{LOG_EXTENSION} files"
    );
    let entries: Vec<_> =
        read_dir(directory).with_context(|| format!("cannot read {shown}"))?.flatten().collect();
    ensure!(!entries.is_empty(), "{shown} is empty. {WHY_NONE}");
    if !has_logs(directory) {
        match entries.iter().map(|entry| entry.path()).filter(|path| has_logs(path)).max() {
            Some(run) => bail!("{shown} is not a run, but holds some, such as {}", run.display()),
            None => bail!("{shown} is not a gputrace run: it has no .{LOG_EXTENSION} file"),
        }
    }
    Ok(())
}
