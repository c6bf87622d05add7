//! Learns of process ends. A pidfd says when the last thread has gone, whether or not anyone reaps
//! the process; where there are none, the census alone does, a little later.

use std::collections::{BTreeMap, BTreeSet};

use gputrace_format::fork_holders::EndedOwners;
use gputrace_format::{Census, Domain, Living, Observation, ProcessKey, Record, Time, procfs};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::Handle;

/// Beyond this many, processes are left to the census, so that descriptors remain for the logs.
const MAX_PIDFDS: usize = 512;

#[derive(Default)]
pub struct Ends {
    domain: Domain,
    watched: BTreeMap<ProcessKey, Option<Handle>>,
    ended: BTreeSet<ProcessKey>,
    ended_owners: EndedOwners,
    /// The last census named somebody.
    had_names: bool,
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

    /// Those in another pid namespace cannot be watched from here.
    pub fn watch_all(&mut self, processes: impl Iterator<Item = (Domain, ProcessKey)>) {
        for (domain, key) in processes {
            if domain == self.domain && key.pid != 0 {
                self.watch(key);
            }
        }
    }

    pub fn has_ended(&self, key: ProcessKey) -> bool {
        self.ended.contains(&key)
    }

    pub fn ended(&self) -> BTreeSet<(Domain, ProcessKey)> {
        self.ended.iter().map(|key| (self.domain, *key)).collect()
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
        // Fork holders must be known before the end of their owner is.
        if (wants_census || !ended.is_empty()) && procfs::own_stat().is_some() {
            let (mut alive, mut gone) = (Vec::new(), Vec::from_iter(ended.keys().copied()));
            for &key in self.watched.keys() {
                match Living::look(key) {
                    Some(living) => alive.push(living),
                    None => gone.push(key),
                }
            }
            let fork_holders = self.ended_owners.look(self.domain, gone);
            let has_names = !(alive.is_empty() && fork_holders.is_empty());
            if std::mem::replace(&mut self.had_names, has_names) || has_names {
                records.push(Record::Census(Census { began, alive, fork_holders }));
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
