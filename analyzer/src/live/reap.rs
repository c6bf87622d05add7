//! Ends processes that are proven to be a run's, and sees their memory back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use gputrace_format::{CardSample, Domain, ProcessKey, Relation, fork_holders, procfs};
use rustix::io::Errno;
use rustix::process::Signal;
use serde::{Deserialize, Serialize};

use super::ProcessRow;
use crate::host::Handle;
use crate::host::{Cards, uuid_text};
use crate::ledger::{ProcessId, by_device};
use crate::report::Builder;
use crate::run::secrets::masked;
use crate::units::Bytes;

pub const GRACE: Duration = Duration::from_secs(3);
/// A killed process can take this long to leave the driver, and the card to take its memory back.
const RETURN_TIME: Duration = Duration::from_secs(30);
const PERIOD: Duration = Duration::from_millis(20);

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Target {
    pub pid: u32,
    pub name: String,
    pub started_by: Option<String>,
    pub bytes: Bytes,
    /// By UUID.
    pub devices: BTreeMap<String, Bytes>,
    pub outcome: Outcome,
    pub proof: Proof,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Proof {
    boot_id: String,
    domain: Domain,
    start_ticks: u64,
    /// The process whose log it must have mapped: itself, or the one that it was forked from.
    log_of: ProcessKey,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Listed,
    Terminated,
    Killed,
    /// It had ended by itself.
    Gone,
    Unproven,
    Denied,
    Stuck,
}

#[derive(Debug, Serialize)]
pub struct Reaping {
    pub processes: Vec<Target>,
    /// `None` if nothing was ended, or there is no NVML to ask.
    pub memory_is_back: Option<bool>,
    /// The run's other processes on a card: those at work, shared or not traced.
    pub spared: Vec<ProcessRow>,
}

impl Outcome {
    pub fn is_ended(self) -> bool {
        matches!(self, Self::Terminated | Self::Killed | Self::Gone)
    }
}

impl Reaping {
    pub fn has_failed(&self) -> bool {
        let is_left =
            |target: &Target| !target.outcome.is_ended() && target.outcome != Outcome::Listed;
        self.memory_is_back == Some(false) || self.processes.iter().any(is_left)
    }
}

/// Those processes, and the forks that would keep their memory after them.
pub fn targets(builder: &Builder, ids: &BTreeSet<ProcessId>) -> Vec<Target> {
    let ledger = builder.ledger;
    let holdings = ledger.holdings(|id| ids.contains(&id));
    let describe = |id: &ProcessId| {
        let (process, held) =
            (&ledger.processes[*id], holdings.get(id).map(by_device).unwrap_or_default());
        let start = &process.start;
        let starter = process.started_by.as_ref().filter(|by| !by.is_ambiguous);
        Target {
            pid: start.key.pid,
            name: process.name.clone(),
            started_by: starter.map(|by| builder.owner_name(by.span)),
            bytes: held.values().copied().sum(),
            devices: held
                .into_iter()
                .map(|(device, bytes)| (builder.uuid(device), bytes))
                .collect(),
            outcome: Outcome::Listed,
            proof: Proof {
                boot_id: start.boot_id.clone(),
                domain: start.domain,
                start_ticks: start.key.start_ticks,
                log_of: ledger.processes[process.parentage.fork_of.unwrap_or(*id)].start.key,
            },
        }
    };
    let mut targets: Vec<_> = ids.iter().map(describe).collect();
    let owners = targets.iter().map(|target| target.proof.log_of).collect();
    for fork in fork_holders::find(procfs::describe_machine().domain, &owners) {
        let owner = targets.iter().find(|target| target.proof.log_of == fork.of).cloned();
        if let Some(owner) =
            owner.filter(|_| targets.iter().all(|target| target.pid != fork.key.pid))
        {
            let proof = Proof { start_ticks: fork.key.start_ticks, ..owner.proof };
            let (pid, name, devices) = (fork.key.pid, masked(&fork.name), BTreeMap::new());
            targets.push(Target { pid, name, bytes: Bytes::ZERO, devices, proof, ..owner });
        }
    }
    targets.sort_by_key(|target| (std::cmp::Reverse(target.bytes), target.pid));
    targets
}

impl Target {
    /// The same boot, pid namespace, pid and start time, and the run's log among its mappings.
    fn prove(&self) -> Result<Handle, Outcome> {
        let (here, proof) = (procfs::describe_machine(), &self.proof);
        if (&proof.boot_id, proof.domain) != (&here.boot_id, here.domain)
            || procfs::callers().any(|pid| pid == self.pid)
        {
            return Err(Outcome::Unproven);
        }
        let key = ProcessKey { pid: self.pid, start_ticks: proof.start_ticks };
        let handle = Handle::open(key).ok_or(Outcome::Gone)?;
        match fork_holders::logs_mapped_by(proof.domain, self.pid).contains(&proof.log_of) {
            true => Ok(handle),
            false if procfs::lives(key) => Err(Outcome::Unproven),
            false => Err(Outcome::Gone),
        }
    }
}

/// What would be ended, with nothing signalled.
pub fn list(mut processes: Vec<Target>) -> Reaping {
    for target in &mut processes {
        target.outcome = target.prove().err().unwrap_or(Outcome::Listed);
    }
    Reaping { processes, memory_is_back: None, spared: Vec::new() }
}

pub fn end(mut processes: Vec<Target>, grace: Duration) -> Reaping {
    let cards = (!processes.is_empty()).then(|| Cards::open().ok()).flatten();
    let sample = || -> BTreeMap<String, CardSample> {
        let samples = cards.iter().flat_map(|cards| cards.sample(|_| Relation::Unmatched));
        samples.map(|(card, sample)| (uuid_text(card.uuid, card.is_slice), sample)).collect()
    };
    let before = sample();
    let mut living = Vec::new();
    for target in &mut processes {
        match target.prove() {
            Ok(handle) => living.push((target, handle)),
            Err(outcome) => target.outcome = outcome,
        }
    }
    for (signal, outcome, patience) in
        [(Signal::TERM, Outcome::Terminated, grace), (Signal::KILL, Outcome::Killed, RETURN_TIME)]
    {
        living.retain_mut(|(target, handle)| {
            let is_denied = handle.signal(signal) == Err(Errno::PERM);
            target.outcome = if is_denied { Outcome::Denied } else { outcome };
            !is_denied
        });
        until(patience, || {
            living.retain(|(_, handle)| !handle.has_ended());
            living.is_empty()
        });
    }
    living.into_iter().for_each(|(target, _)| target.outcome = Outcome::Stuck);
    let signalled =
        |target: &&Target| matches!(target.outcome, Outcome::Terminated | Outcome::Killed);
    let ended: Vec<_> = processes.iter().filter(signalled).collect();
    let is_known = |target: &&Target| {
        let can_tell = |sample: &CardSample| sample.has_figures() || lists(sample, target);
        target.devices.keys().all(|uuid| before.get(uuid).is_some_and(can_tell))
    };
    let memory_is_back = (!ended.is_empty() && !before.is_empty() && ended.iter().all(is_known))
        .then(|| {
            until(RETURN_TIME, || {
                sample().iter().all(|(uuid, now)| {
                    before.get(uuid).is_none_or(|then| is_back(&ended, uuid, then, now))
                })
            })
        });
    Reaping { processes, memory_is_back, spared: Vec::new() }
}

fn lists(sample: &CardSample, target: &Target) -> bool {
    let pids = [target.pid, target.proof.log_of.pid];
    sample.holders.iter().flatten().any(|holder| pids.contains(&holder.pid))
}

/// Where NVML's pids are ours, their going shows it. In a container only the free memory can.
fn is_back(ended: &[&Target], uuid: &str, before: &CardSample, now: &CardSample) -> bool {
    let unlisted = ended.iter().filter(|target| !lists(before, target));
    let expected: Bytes = unlisted.filter_map(|target| target.devices.get(uuid).copied()).sum();
    !ended.iter().any(|target| lists(now, target))
        && Bytes(now.free) - Bytes(before.free) >= expected
}

fn until(patience: Duration, mut is_done: impl FnMut() -> bool) -> bool {
    let began = Instant::now();
    while !is_done() {
        if began.elapsed() >= patience {
            return false;
        }
        std::thread::sleep(PERIOD);
    }
    true
}
