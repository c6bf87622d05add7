//! Removes old runs from the default folder. In any doubt, a folder stays.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs::{DirEntry, File, read_dir, remove_dir_all, rename};
use std::io::BufReader;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use gputrace_format::run_directory::{
    COLLECTOR_PREFIX, COUNTERS_EXTENSION, DEFAULT_PARENT, DIRECTORY_VARIABLE, LOG_EXTENSION,
    LogName, PART_EXTENSION, PAST_EXTENSION, UNFINISHED_EXTENSION, pid_of_fresh,
};
use gputrace_format::{ProcessKey, Reader, Record, Start, procfs};

use super::Retention;
use super::stored::{PAGE, PLUGIN_SUMMARY, SIMULATOR_STATE, is_settings};

/// A run loses its name first: half of one could read as clean.
const DOOMED: &str = "removed";

/// Prunes the neighbours of the run that is beginning, if gputrace chose that run's folder.
pub fn prune(beginning: &Path, keep: Retention) {
    let parent = beginning.parent().filter(|parent| parent.ends_with(DEFAULT_PARENT));
    let Some(parent) = parent.filter(|_| launcher(beginning).is_some()) else { return };
    let user = rustix::process::geteuid().as_raw();
    // An entry's own metadata, so a link is no folder.
    let is_own =
        |entry: &DirEntry| entry.metadata().is_ok_and(|it| it.is_dir() && it.uid() == user);
    let folders = read_dir(parent).into_iter().flatten().flatten().filter(is_own);
    let (mut doomed, mut runs): (Vec<_>, Vec<_>) = folders
        .map(|entry| entry.path())
        .filter(|path| launcher(&path.with_extension("")).is_some() && path != beginning)
        .partition(|path| path.extension() == Some(DOOMED.as_ref()));
    runs.retain(|run| run.extension().is_none());
    runs.sort_by_cached_key(|run| super::locate::began(run));
    runs.truncate(runs.len().saturating_sub(keep.runs - 1));

    let here = procfs::describe_machine();
    runs.retain(|run| is_over(run, keep.time, &here) == Some(true));
    let inherited = if runs.is_empty() { HashSet::new() } else { runs_in_environments() };
    for run in runs.iter().filter(|run| run.file_name().is_some_and(|it| !inherited.contains(it))) {
        let renamed = run.with_extension(DOOMED);
        doomed.extend(rename(run, &renamed).is_ok().then_some(renamed));
    }
    // Another launcher may be at the same work, and the next one takes up what is left.
    doomed.iter().for_each(|folder| drop(remove_dir_all(folder)));
}

/// The pid of the process that began the run, if gputrace made up the folder's name.
fn launcher(run: &Path) -> Option<u32> {
    pid_of_fresh(run.file_name()?.to_str()?)
}

/// Whether the run holds only our files, has been quiet for that long, and has no process left.
fn is_over(run: &Path, quiet: Duration, here: &Start) -> Option<bool> {
    let booted = SystemTime::UNIX_EPOCH + Duration::from_nanos(here.boot_unix_nanos);
    let mut written = run.metadata().ok()?.modified().ok()?;
    let (mut may_live, mut elsewhere) = (Vec::new(), Vec::new());
    for entry in read_dir(run).ok()? {
        let entry = entry.ok()?;
        written = written.max(entry.metadata().ok()?.modified().ok()?);
        let name = entry.file_name().into_string().ok()?;
        match LogName::parse(&name) {
            Some((log, _)) if log.domain == here.domain => may_live.push(log.key),
            Some((_, ending)) if ending.ends_with(PART_EXTENSION) => {}
            Some(_) => elsewhere.push(entry.path()),
            None if is_ours(&name) => {}
            None => return None,
        }
    }
    if elsewhere.is_empty() {
        may_live.push(ProcessKey { pid: launcher(run)?, start_ticks: 0 });
    }
    // Of the processes whose pids mean nothing here, only those of an earlier boot are known to be gone.
    let is_gone =
        |log: &PathBuf| written < booted && host_of(log).is_some_and(|it| it == here.host);
    Some(
        written.elapsed().ok()? >= quiet
            && elsewhere.iter().all(is_gone)
            && !may_live.into_iter().any(procfs::lives),
    )
}

/// Of the files that are not a process's own.
fn is_ours(name: &str) -> bool {
    let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
    let is_collectors = name.starts_with(COLLECTOR_PREFIX)
        && [LOG_EXTENSION, PART_EXTENSION, UNFINISHED_EXTENSION].contains(&ending);
    is_collectors
        || is_settings(name)
        || [PAGE, PLUGIN_SUMMARY, SIMULATOR_STATE].contains(&name)
        || name.starts_with(".tmp")
        || [COUNTERS_EXTENSION, PAST_EXTENSION].contains(&ending)
}

fn host_of(log: &Path) -> Option<String> {
    match Reader::open(BufReader::new(File::open(log).ok()?)).ok()?.read().ok()? {
        (_, Record::Start(start)) => Some(start.host),
        _ => None,
    }
}

/// The runs that living processes would record into. One that has not used CUDA yet has no log.
fn runs_in_environments() -> HashSet<OsString> {
    let prefix = format!("{DIRECTORY_VARIABLE}=");
    let run_of = |process: DirEntry| {
        let environment = std::fs::read(process.path().join("environ")).ok()?;
        let mut variables = environment.split(|byte| *byte == 0);
        let folder = variables.find_map(|variable| variable.strip_prefix(prefix.as_bytes()))?;
        Some(Path::new(OsStr::from_bytes(folder)).file_name()?.to_owned())
    };
    read_dir("/proc").into_iter().flatten().flatten().filter_map(run_of).collect()
}
