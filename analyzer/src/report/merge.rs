//! One report from those of several machines or runs, each judged by itself.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use gputrace_format::Start;
use schemars::JsonSchema;
use serde::Serialize;

use super::{Builder, Report, Verdict};
use crate::ledger::Manner;
use crate::settings::node;

#[derive(Clone, Debug, Default, Serialize, JsonSchema)]
pub struct RunPart {
    /// The same for every copy of the run, packed or not.
    pub id: String,
    pub host: String,
    /// Its first record, by that host's clock, in seconds since 1970.
    pub began_unix_seconds: f64,
    pub seconds: f64,
    /// The numbers that a launcher gave this node, from 0, and how many nodes it started.
    pub nodes: BTreeSet<u32>,
    pub node_count: Option<u32>,
    /// How the command ended. Both are null where that is not known.
    pub exit_code: Option<i32>,
    pub signal: Option<i32>,
}

impl RunPart {
    /// How the command ended, unless it succeeded or that is not known.
    pub fn failure(&self) -> Option<String> {
        let code = self.exit_code.filter(|code| *code != 0).map(|code| Manner::Exit(Some(code)));
        code.or(self.signal.map(Manner::Signal)).map(super::orphans::manner)
    }
}

impl Builder<'_> {
    pub(super) fn run_part(&self) -> RunPart {
        let processes = || self.ledger.processes.values();
        let Some(first) = processes().next() else { return RunPart::default() };
        let nodes: Vec<_> =
            processes().filter_map(|process| node::of(&process.start.variables).ok()?).collect();
        let node_count = nodes.iter().map(|(_, all)| *all).max();
        let ours = nodes.iter().filter(|(_, all)| Some(*all) == node_count);
        let Start { domain, key, born, boot_unix_nanos, host, .. } = &first.start;
        let (exit_code, signal) = match self.views.command.ending(self.ledger) {
            Some((_, Manner::Exit(code))) => (code, None),
            Some((_, Manner::Signal(signal))) => (None, Some(signal)),
            None => (None, None),
        };
        RunPart {
            id: format!("{:08x}-{}-{:x}", domain.0, key.pid, born.0),
            host: host.clone(),
            began_unix_seconds: boot_unix_nanos.saturating_add(first.first_seen.0) as f64 / 1e9,
            seconds: self.ledger.now.since(first.first_seen).as_secs_f64(),
            nodes: ours.map(|(node, _)| *node).collect(),
            node_count,
            exit_code,
            signal,
        }
    }
}

impl Report {
    /// Of several copies of one run, the one that goes furthest counts.
    pub fn merge_all(reports: Vec<Self>) -> Option<Self> {
        let mut distinct: Vec<Self> = Vec::new();
        for report in reports {
            match distinct.iter_mut().find(|known| known.runs[0].id == report.runs[0].id) {
                Some(known) if known.runs[0].seconds < report.runs[0].seconds => *known = report,
                Some(_) => {}
                None => distinct.push(report),
            }
        }
        let mut merged = distinct.into_iter().reduce(Self::merge)?;
        if merged.has_several_hosts() {
            for finding in &mut merged.findings {
                let host = &merged.runs[finding.run].host;
                finding.details.insert(0, format!("on {host}"));
                finding.clues.host = Some(host.clone());
            }
        }
        if merged.runs.len() > 1 {
            merged.find_places();
        }
        Some(merged)
    }

    fn merge(mut self, mut other: Self) -> Self {
        let run = self.runs.len();
        other.processes.iter_mut().for_each(|process| process.run = run);
        other.tests.iter_mut().for_each(|test| test.run = run);
        other.findings.iter_mut().for_each(|finding| finding.run = run);
        other.engines.iter_mut().for_each(|engine| engine.run = run);
        other.schedules.iter_mut().for_each(|schedule| schedule.run = run);
        for mut device in other.devices {
            device.run = run;
            match self.devices.iter_mut().find(|known| known.uuid == device.uuid) {
                Some(known) => known.peak_bytes = known.peak_bytes.max(device.peak_bytes),
                None => self.devices.push(device),
            }
        }
        self.simulated |= other.simulated;
        self.runs.extend(other.runs);
        self.processes.extend(other.processes);
        self.tests.extend(other.tests);
        self.engines.extend(other.engines);
        self.schedules.extend(other.schedules);
        self.timeline.merge(other.timeline);
        self.findings.extend(other.findings);
        other.notes.retain(|note| !self.notes.contains(note));
        self.notes.extend(other.notes);
        self.losses.extend(other.losses);
        self.rank_findings();
        self
    }

    pub(super) fn rank_findings(&mut self) {
        self.findings.sort_by_key(|finding| Reverse((finding.fails, finding.bytes)));
        self.verdict = Verdict::of(&self.findings);
    }

    pub fn has_several_hosts(&self) -> bool {
        self.runs.iter().any(|run| run.host != self.runs[0].host)
    }
}
