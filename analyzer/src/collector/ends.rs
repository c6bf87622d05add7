//! Learns of process ends. A pidfd says when the last thread has gone, whether or not anyone reaps
//! the process; where there are none, the census alone does, a little later.

use std::collections::{BTreeMap, BTreeSet};
use std::os::fd::OwnedFd;

use gputrace_format::{Census, Observation, ProcessKey, Record, Time, Writer, procfs};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

/// Beyond this many, processes are left to the census, so that descriptors remain for the logs.
const MAX_PIDFDS: usize = 512;

#[derive(Default)]
pub struct Ends {
    watched: BTreeMap<ProcessKey, Option<OwnedFd>>,
    ended: BTreeSet<ProcessKey>,
    listed: Vec<ProcessKey>,
}

impl Ends {
    pub fn watch(&mut self, key: ProcessKey) {
        if !self.ended.contains(&key) && !self.watched.contains_key(&key) {
            let pid = Pid::from_raw(key.pid as i32).filter(|_| self.watched.len() < MAX_PIDFDS);
            let pidfd = pid.and_then(|pid| pidfd_open(pid, PidfdFlags::empty()).ok());
            // The pid may be another process's by now.
            let is_same = procfs::stat(key.pid).is_ok_and(|stat| stat.key == key);
            self.watched.insert(key, pidfd.filter(|_| is_same));
        }
    }

    pub fn has_ended(&self, key: ProcessKey) -> bool {
        self.ended.contains(&key)
    }

    pub fn pollable(&self) -> impl Iterator<Item = PollFd<'_>> {
        self.watched.values().flatten().map(|pidfd| PollFd::new(pidfd, PollFlags::IN))
    }

    pub fn record_ends(&mut self, log: &Writer) {
        let mut pidfds: Vec<_> = self.pollable().collect();
        let _ = poll(&mut pidfds, Some(&Timespec::default()));
        let mut fired = pidfds.iter().map(|pidfd| !pidfd.revents().is_empty());
        let ended = self.watched.iter().filter(|(key, pidfd)| match pidfd {
            Some(_) => fired.next() == Some(true),
            None => !procfs::lives(**key),
        });
        for key in ended.map(|(key, _)| *key).collect::<Vec<_>>() {
            self.watched.remove(&key);
            self.ended.insert(key);
            log.append(Time::now(), &Record::Observation(Observation::Ended(key)));
        }
    }

    /// Every process whose log began before `began` must have been passed to `watch`.
    pub fn record_census(&mut self, log: &Writer, began: Time) {
        let alive: Vec<_> =
            self.watched.keys().copied().filter(|key| procfs::lives(*key)).collect();
        if procfs::own_stat().is_some() && !(alive.is_empty() && self.listed.is_empty()) {
            self.listed.clone_from(&alive);
            log.append(Time::now(), &Record::Census(Census { began, alive }));
        }
    }
}
