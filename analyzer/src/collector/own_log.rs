//! The log of a process that watches a run from outside.

use std::path::Path;

use anyhow::{Context, Result};
use gputrace_format::run_directory::{COLLECTOR_PREFIX, LOG_EXTENSION};
use gputrace_format::{Loss, Observation, Record, Start, Time, Writer, procfs};

use crate::host::key_of;
use crate::run::make_folder;

const LIMIT: usize = 1 << 30;

pub fn create(directory: &Path) -> Result<(Start, Writer)> {
    let key = key_of(procfs::own_pid());
    let start = Start { key, born: Time::now(), ..procfs::describe_machine() };
    let name = format!("{COLLECTOR_PREFIX}{}-{}.{LOG_EXTENSION}", key.pid, start.born.0);
    let first = Record::Start(Box::new(start.clone()));
    let log = Writer::create(&directory.join(name), LIMIT, &first);
    Ok((start, log.context("cannot create the log")?))
}

/// For a launcher at its end, so that every later report knows. `settings` is the file that it stored.
pub fn record_losses(directory: &Path, settings: &str, has_collector: bool) -> Result<()> {
    let loss = match directory.join(settings).exists() {
        true if has_collector => return Ok(()),
        true => Loss::Collector,
        false => Loss::Folder,
    };
    make_folder(directory)?;
    create(directory)?.1.append(Time::now(), &Record::Observation(Observation::Lost(loss)));
    Ok(())
}
