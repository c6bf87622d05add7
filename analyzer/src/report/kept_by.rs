//! What a Python process has said keeps its memory.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use schemars::JsonSchema;
use serde::Serialize;

use super::{Builder, Finding, Origin};
use crate::ledger::ProcessId;
use crate::rules::growth;
use crate::run::How;
use crate::units::{Bytes, count};
use crate::views::holders::{Hold, Search};

const MAX_HOLDS: usize = 50;

/// The blocks on one device that one Python expression keeps.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct KeptBy {
    /// `variable`, `graph`, `parameter`, `bounded`, `traceback`, `garbage` or `unreferenced`.
    pub how: How,
    /// The expression, where `[*]` stands for many items; null for `unreferenced`.
    pub path: Option<String>,
    pub text: String,
    /// Null for pinned host memory.
    pub device: Option<String>,
    pub bytes: Bytes,
    pub allocations: u64,
    /// Of the largest part.
    #[serde(flatten)]
    pub origin: Origin,
}

/// What `gputrace why` prints.
#[derive(Serialize)]
pub struct Why {
    pub pid: u32,
    pub name: String,
    pub kept_by: Vec<KeptBy>,
    /// The search did not stop at its limit.
    pub is_complete: bool,
    pub growth: Vec<Finding>,
    /// Each device's UUID and its label.
    #[serde(skip)]
    pub labels: Vec<(String, String)>,
}

pub fn line(hold: &Hold) -> String {
    let noun = if hold.are_tensors { "tensor" } else { "allocation" };
    let blocks = count(hold.parts.iter().map(|part| part.allocations).sum::<u64>(), noun);
    let (path, objects) = (&hold.path, count(hold.objects, noun));
    let counted = if hold.objects > 1 { format!("{path}, {objects}") } else { path.clone() };
    match hold.how {
        How::Unreferenced if hold.are_tensors => {
            format!("no Python object refers to {blocks}; native code may hold them")
        }
        How::Unreferenced => {
            format!("no Python object has the address of {blocks}, {}", hold.bytes())
        }
        How::Garbage => format!("kept only by uncollected reference cycles: {counted}"),
        _ => format!("kept by {counted}"),
    }
}

impl Builder<'_> {
    /// By the latest search that found anything.
    pub(super) fn kept_by(&self, process: ProcessId) -> Vec<KeptBy> {
        let mut searches = self.views.holders.searches(process).iter();
        searches.rfind(|it| !it.holds.is_empty()).map_or(Vec::new(), |it| self.holds_of(it))
    }

    fn holds_of(&self, search: &Search) -> Vec<KeptBy> {
        let on_each_device = |hold: &Hold| {
            let devices: BTreeSet<_> = hold.parts.iter().map(|part| part.device).collect();
            let holds = devices.into_iter().map(|device| hold.only(|part| part.device == device));
            holds.collect::<Vec<_>>()
        };
        let mut holds: Vec<_> = search.holds.iter().flat_map(on_each_device).collect();
        holds.sort_by_key(|hold| Reverse(hold.bytes()));
        let kept = holds.iter().take(MAX_HOLDS).filter_map(|hold| {
            let largest = hold.parts.iter().max_by_key(|part| part.bytes)?;
            Some(KeptBy {
                how: hold.how,
                path: (hold.how != How::Unreferenced).then(|| hold.path.clone()),
                text: line(hold),
                device: largest.device.map(|device| self.uuid(device)),
                bytes: hold.bytes(),
                allocations: hold.parts.iter().map(|part| part.allocations).sum(),
                origin: self.origin(largest.stack),
            })
        });
        kept.collect()
    }

    pub fn why(&self, id: ProcessId, search: &Search) -> Why {
        let (process, devices) = (&self.ledger.processes[id], self.ledger.devices.iter());
        let growth = growth::of_process(self.analysis, id).into_iter().map(growth::finding);
        Why {
            pid: process.start.key.pid,
            name: process.name.clone(),
            kept_by: self.holds_of(search),
            is_complete: search.is_complete,
            growth: growth.map(|found| self.finding(&found)).collect(),
            labels: devices.map(|(id, _)| (self.uuid(id), self.label(id))).collect(),
        }
    }
}
