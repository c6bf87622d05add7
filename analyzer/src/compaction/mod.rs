//! Keeps a run with no tests, such as a server's, within its cap for as long as it lasts.
//!
//! A compaction reads the run up to some time, and writes a subsequence of those records into the
//! run's *past*, with counts of the others. The parts of the logs that it has passed are then deleted.
//! `docs/development/architecture.md` says what stays exact, and why.

mod candidates;
mod counts;
mod files;
mod instants;
mod references;
mod samples;
mod schedule;
mod sieve;
mod spans;
mod states;
#[cfg(test)]
mod tests;
mod writing;

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::thread::JoinHandle;

use anyhow::Result;
use gputrace_format::run_directory::{COUNTERS_EXTENSION, of_boot};
use gputrace_format::{Counters, Time, Writer};

use crate::ledger::Ledger;
use crate::run::{Event, Identity, Logs};
use schedule::Schedule;
use sieve::Sieve;

/// A smaller cap has no room for a ring of tensors, the parts in use and the past.
const LEAST_CAP: u64 = 16 << 20;
/// How many records the past may have for its periods' instants: one for this much of the cap.
const CAP_PER_RECORD: u64 = 1 << 10;
const MOST_RECORDS: u64 = 1 << 17;

/// A collector's.
pub struct Upkeep {
    directory: PathBuf,
    boot: String,
    cap: u64,
    /// Opened once a process has made them.
    counters: Option<Counters>,
    schedule: Schedule,
    job: Option<JoinHandle<Result<()>>>,
    /// An earlier collector may have been killed between a compaction and its deletions.
    has_to_delete: bool,
}

impl Upkeep {
    pub fn new(directory: &Path, boot: &str, cap: u64) -> Self {
        let (directory, boot, schedule) =
            (directory.to_owned(), boot.to_owned(), Schedule::new(cap));
        Self { directory, boot, cap, counters: None, schedule, job: None, has_to_delete: true }
    }

    /// Call whenever the ledger has been brought up to `now`. `own` is the collector's log. A compaction
    /// runs on a thread of its own. If it fails, the run stays as it is until the next.
    pub fn tend(
        &mut self,
        ledger: &Ledger,
        own: &Writer,
        now: Time,
        ended: impl FnOnce() -> BTreeSet<Identity>,
    ) {
        if self.cap < LEAST_CAP || ledger.has_tests {
            return;
        }
        let has_counters = || self.directory.join(of_boot(&self.boot, COUNTERS_EXTENSION)).exists();
        if self.counters.is_none() && has_counters() {
            self.counters = Counters::open(&self.directory, &self.boot, self.cap).ok();
        }
        let Some(counters) = &self.counters else { return };
        if let Some(job) = self.job.take_if(|job| job.is_finished()) {
            self.has_to_delete |= matches!(job.join(), Ok(Ok(())));
        }
        self.has_to_delete =
            self.has_to_delete && !files::delete_passed(&self.directory, &self.boot, counters);
        self.schedule.weigh(counters.size(), own.length(), ledger.scopes.boundaries(), now);
        if self.schedule.wants_parts() {
            counters.ask_for_parts();
            own.allow_parts();
        }
        if self.job.is_none()
            && let Some(cut) = self.schedule.take_due()
        {
            let (directory, boot, ended) = (self.directory.clone(), self.boot.clone(), ended());
            let budget = (self.cap / CAP_PER_RECORD).min(MOST_RECORDS) as usize;
            let job = move || compact(&directory, &boot, cut, budget, &ended);
            self.job = std::thread::Builder::new().name("compaction".to_owned()).spawn(job).ok();
        }
    }

    pub fn is_busy(&self) -> bool {
        self.job.is_some()
    }
}

/// Takes the records up to `cut` into the past. Only the processes that have `ended` write no more.
fn compact(
    directory: &Path,
    boot: &str,
    cut: Time,
    budget: usize,
    ended: &BTreeSet<Identity>,
) -> Result<()> {
    // While these are open, nobody deletes or replaces what the new past will point to.
    let mut logs = Logs::new(directory).of_boot(boot);
    logs.discover(&mut |_| {})?;
    let (mut sieve, mut outcome) = (Sieve::new(logs.period()?, budget), Ok(()));
    let mut take = |event: Event| {
        if outcome.is_ok() {
            outcome = sieve.take(event);
        }
    };
    logs.read_until(cut, &mut take, |writer| writer.is_none_or(|writer| !ended.contains(&writer)));
    outcome?;
    let mut past = sieve.finish();
    past.logs = logs.bookmarks();
    files::put_in_force(directory, boot, &past)
}
