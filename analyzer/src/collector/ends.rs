//! Learns of process ends. A pidfd says when the last thread has gone, whether or not anyone reaps
//! the process; where there are none, the census alone does, a little later.

use std::collections::{BTreeMap, BTreeSet};

use gputrace_format::heirs::Estates;
use gputrace_format::{Census, Domain, Living, Observation, ProcessKey, Record, Time, procfs};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::handle::Handle;
use crate::ledger::Ledger;

/// Beyond this many, processes are left to the census, so that descriptors remain for the logs.
const MAX_PIDFDS: usize = 512;

#[derive(Default)]
pub struct Ends {
    domain: Domain,
    watched: BTreeMap<ProcessKey, Option<Handle>>,
    ended: BTreeSet<ProcessKey>,
    estates: Estates,
    /// The last census named somebody.
    had_names: bool,
    /// How many of the ledger's processes have had their kin watched.
    met: usize,
}

impl Ends {
    pub fn new(domain: Domain) -> Self {
        // The logs may name a fork that has ended since, and only a census takes that back.
        Self { domain, had_names: true, ..Self::default() }
    }

    pub fn watch(&mut self, key: ProcessKey) {
        if !self.ended.contains(&key) && !self.watched.contains_key(&key) {
            let handle = (self.watched.len() < MAX_PIDFDS).then(|| Handle::open(key)).flatten();
            self.watched.insert(key, handle);
        }
    }

    /// Parents and roots need have no log, and their ends make orphans.
    pub fn watch_kin(&mut self, ledger: &Ledger) {
        let new = ledger.processes.values().skip(self.met);
        for process in new.filter(|process| !process.is_collector) {
            for (domain, key) in process.line().skip(1).take(1).chain([process.root()]) {
                if domain == self.domain && key.pid != 0 {
                    self.watch(key);
                }
            }
        }
        self.met = ledger.processes.values().len();
    }

    pub fn has_ended(&self, key: ProcessKey) -> bool {
        self.ended.contains(&key)
    }

    pub fn pollable(&self) -> impl Iterator<Item = PollFd<'_>> {
        let pidfds = self.watched.values().flatten().filter_map(Handle::pidfd);
        pidfds.map(|pidfd| PollFd::new(pidfd, PollFlags::IN))
    }

    /// The records of what has changed. Every process whose log began before `began` must have been
    /// passed to `watch`.
    pub fn look(&mut self, began: Time, wants_census: bool) -> Vec<Record> {
        let ended = self.take_ended();
        let mut records = Vec::new();
        // Heirs must be known before the end of their owner is.
        if (wants_census || !ended.is_empty()) && procfs::own_stat().is_some() {
            let (mut alive, mut gone) = (Vec::new(), Vec::from_iter(ended.keys().copied()));
            for &key in self.watched.keys() {
                match Living::look(key) {
                    Some(living) => alive.push(living),
                    None => gone.push(key),
                }
            }
            let heirs = self.estates.look(self.domain, gone);
            let has_names = !(alive.is_empty() && heirs.is_empty());
            if std::mem::replace(&mut self.had_names, has_names) || has_names {
                records.push(Record::Census(Census { began, alive, heirs }));
            }
        }
        let ends = ended.into_iter().map(|(key, status)| Observation::Ended { key, status });
        records.extend(ends.map(Record::Observation));
        records
    }

    fn take_ended(&mut self) -> BTreeMap<ProcessKey, Option<i32>> {
        let mut pidfds: Vec<_> = self.pollable().collect();
        let _ = poll(&mut pidfds, Some(&Timespec::default()));
        let mut fired = pidfds.iter().map(|pidfd| !pidfd.revents().is_empty());
        let ended = self.watched.iter().filter(|(key, handle)| {
            match handle.as_ref().and_then(Handle::pidfd) {
                Some(_) => fired.next() == Some(true),
                None => !procfs::lives(**key),
            }
        });
        let ended: BTreeMap<_, _> =
            ended.map(|(key, handle)| (*key, handle.as_ref().and_then(Handle::status))).collect();
        self.watched.retain(|key, _| !ended.contains_key(key));
        self.ended.extend(ended.keys());
        ended
    }
}
