//! An orphan: who it is, who started it, and what became of its parent.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Serialize;
use signal_hook::low_level::signal_name;

use super::places::Phrase;
use super::wording::Words;
use super::{Ancestor, Builder, Kind};
use crate::ledger::{DeviceId, Process, ProcessId};
use crate::ledger::{End, Manner};
use crate::rules::{Finding, Reason};
use crate::units::Bytes;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Orphan {
    pub pid: u32,
    pub name: String,
    /// All that it held at its last record.
    pub devices: Vec<Held>,
    /// The processes that started it, from its parent up to the first of the run.
    pub chain: Vec<Ancestor>,
    /// Null if its own parent lives, and has outlived the run too.
    pub parent_end: Option<ParentEnd>,
    pub adopted_by: Option<u32>,
    /// The ended process whose memory it keeps alive.
    pub kept_for: Option<Ancestor>,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Held {
    pub device: String,
    pub bytes: Bytes,
}

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct ParentEnd {
    /// Since the run's first record. Unless it is exact, the parent had ended by then.
    pub seconds: f64,
    pub is_exact: bool,
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

fn named(process: &Process) -> Ancestor {
    Ancestor { pid: process.start.key.pid, name: process.name.clone() }
}

fn holder(found: &Finding) -> Option<ProcessId> {
    let holders = found.holders().into_iter();
    holders.max_by_key(|(id, bytes)| (Some(*id) == found.process, *bytes)).map(|(id, _)| id)
}

impl Builder<'_> {
    pub(super) fn orphan(&self, found: &Finding) -> Option<Orphan> {
        let id = holder(found).filter(|_| found.reason.kind() == Kind::Orphan)?;
        let process = &self.ledger.processes[id];
        let held = self.held_by(id, found).into_iter();
        Some(Orphan {
            pid: process.start.key.pid,
            name: process.name.clone(),
            devices: held
                .map(|(device, bytes)| Held { device: self.uuid(device), bytes })
                .collect(),
            chain: chain(process),
            parent_end: self.ledger.processes.parents_end(process).map(|end| ParentEnd {
                seconds: self.seconds(end.at),
                is_exact: end.is_exact,
                exit_code: if let Some(Manner::Exit(code)) = end.manner { code } else { None },
                signal: if let Some(Manner::Signal(signal)) = end.manner {
                    Some(signal)
                } else {
                    None
                },
            }),
            adopted_by: process.parentage.adopted.map(|(_, pid)| pid),
            kept_for: found
                .process
                .filter(|maker| *maker != id)
                .map(|maker| named(&self.ledger.processes[maker])),
        })
    }

    /// A process's tally counts what it made, so what it keeps for another is added.
    fn held_by(&self, id: ProcessId, found: &Finding) -> Vec<(DeviceId, Bytes)> {
        let process = &self.ledger.processes[id];
        let mut held = BTreeMap::<_, Bytes>::new();
        let makers = [Some(id), process.parentage.fork_of].into_iter().flatten();
        for (device, tally) in
            makers.flat_map(|maker| self.ledger.blocks[maker].tally.devices.iter())
        {
            *held.entry(device).or_default() += tally.held + tally.cached;
        }
        if let Some(device) = found.device {
            let sum = held.entry(device).or_default();
            let is_opened = found.process != Some(id) && process.parentage.fork_of.is_none();
            *sum = if is_opened { *sum + found.bytes } else { found.bytes.max(*sum) };
        }
        held.into_iter().filter(|(_, bytes)| *bytes != Bytes::ZERO).collect()
    }
}

fn chain(process: &Process) -> Vec<Ancestor> {
    let ancestors = &process.start.ancestors;
    let root = ancestors.iter().position(|ancestor| ancestor.key == process.start.root);
    let within = &ancestors[..root.map_or(ancestors.len(), |root| root + 1)];
    within.iter().map(|it| Ancestor { pid: it.key.pid, name: it.name.clone() }).collect()
}

pub fn words(builder: &Builder, found: &Finding) -> Words {
    let Some(id) = holder(found) else { return Words::default() };
    let (ledger, process) = (builder.ledger, &builder.ledger.processes[id]);
    let device = found.device.map(|device| builder.label(device)).unwrap_or_default();
    let what = format!("{} on {device}", found.bytes);
    let owner = found.span.map(|span| builder.owner_name(span));
    if found.reason == Reason::Undecided {
        let message = format!(
            "{process} held {what} as the run ended, and gputrace did not see whether that was freed."
        );
        let fix = "run it under `gputrace run`, which waits to see whether the memory is freed; `gputrace ps` shows whether the process lives";
        let phrase = Phrase::new(
            " was held as the run ended by a process of",
            ", and gputrace did not see whether that was freed",
        );
        let processes = vec![(Some(process.start.key.pid), format!("held by {process}"))];
        return Words { phrase: Some(phrase), processes, ..Words::brief(message, fix) };
    }
    let phrase = match found.leftovers() {
        Some(_) => Phrase::new(", left by", " in a process whose parent is gone"),
        None => Phrase::new(", held after the run by a process that", " started"),
    };
    let message = phrase.with(&what, owner.as_deref().unwrap_or("this run"));
    let adopter = process.parentage.adopted.map(|(_, pid)| format!(", adopted by pid {pid}"));
    let held_by = format!("held by {process}{}", adopter.unwrap_or_default());
    let mut details = Vec::new();
    if let Some(maker) = found.process.filter(|maker| *maker != id) {
        let how = match process.parentage.fork_of {
            Some(_) => "through the descriptors that it inherited",
            None => "which shared it",
        };
        details.push(format!("kept alive for {}, {how}", ledger.processes[maker]));
    }
    let held = builder.held_by(id, found);
    if held.iter().map(|(_, bytes)| *bytes).sum::<Bytes>() > found.bytes {
        let each = held.iter().map(|(on, bytes)| format!("{bytes} on {}", builder.label(*on)));
        details.push(format!("in all it holds {}", each.collect::<Vec<_>>().join(", ")));
    }
    let starters = chain(process).into_iter().map(|it| format!("{} ({})", it.name, it.pid));
    details.push(format!("started by {}", starters.collect::<Vec<_>>().join(", a child of ")));
    details.extend(ledger.processes.parents_end(process).map(|end| ending(builder, end)));
    let fix =
        "have its parent stop it and wait for it before ending; `gputrace reap --yes` ends it now";
    let processes = vec![(Some(process.start.key.pid), held_by)];
    Words { phrase: Some(phrase), processes, ..Words::new(message, details, Some(fix.to_owned())) }
}

/// How a process ended, to follow its name.
pub(super) fn manner(manner: Manner) -> String {
    match manner {
        Manner::Exit(Some(code)) => format!("exited with code {code}"),
        Manner::Exit(None) => "exited".to_owned(),
        Manner::Signal(signal) => {
            let name = signal_name(signal).map_or(format!("signal {signal}"), Into::into);
            format!("was killed by {name}")
        }
    }
}

fn ending(builder: &Builder, end: End) -> String {
    let how = end.manner.map_or("ended".to_owned(), manner);
    let when = if end.is_exact { "" } else { "at most " };
    format!("its parent {how}, {when}{:.1} s into the run", builder.seconds(end.at))
}
