//! What Python processes have said keeps their memory, and how their interpreters shut down.

use std::collections::{BTreeMap, HashSet};

use gputrace_format::Time;

use crate::ledger::{DeviceId, IdMap, Ledger, Notice, ProcessId, StackRef, View};
use crate::run::{How, Mark, Occasion};
use crate::units::Bytes;

/// Of a process's searches, this many of the first and of the latest are kept.
const KEPT: usize = 8;

#[derive(Default)]
pub struct Holders {
    processes: IdMap<ProcessId, Answers>,
}

#[derive(Default)]
struct Answers {
    shutdown: Option<Shutdown>,
    searches: Vec<Search>,
    /// Those of the search that is being told.
    holds: Vec<Hold>,
    /// When it last failed to import the package.
    unsearchable: Option<Time>,
    /// It has been refused memory since its last search.
    has_failed: bool,
}

pub struct Shutdown {
    /// The class of the uncaught exception that ends the process.
    pub exception: Option<String>,
}

/// One search of a process's heap.
pub struct Search {
    /// When it ended.
    pub time: Time,
    pub occasion: Occasion,
    /// It did not stop at its limit, so what it did not find has no holder in Python.
    pub is_complete: bool,
    /// The largest first.
    pub holds: Vec<Hold>,
}

/// The blocks that one Python expression keeps.
#[derive(Clone, Debug)]
pub struct Hold {
    pub how: How,
    /// Such as `__main__.history[*].<graph>`. It is empty for blocks with no holder.
    pub path: String,
    /// How many objects the expression stands for.
    pub objects: u64,
    pub are_tensors: bool,
    pub parts: Vec<Part>,
}

#[derive(Clone, Copy, Debug)]
pub struct Part {
    pub stack: StackRef,
    /// `None` is pinned host memory.
    pub device: Option<DeviceId>,
    pub bytes: Bytes,
    pub allocations: u64,
}

impl Hold {
    pub fn only(&self, is_wanted: impl Fn(&Part) -> bool) -> Self {
        Self { parts: self.parts.iter().copied().filter(is_wanted).collect(), ..self.clone() }
    }

    pub fn bytes(&self) -> Bytes {
        self.parts.iter().map(|part| part.bytes).sum()
    }
}

impl Holders {
    pub fn shutdown(&self, process: ProcessId) -> Option<&Shutdown> {
        self.processes.get(process)?.shutdown.as_ref()
    }

    /// The oldest first.
    pub fn searches(&self, process: ProcessId) -> &[Search] {
        self.processes.get(process).map_or(&[], |answers| &answers.searches)
    }

    /// The first search that ended after that time.
    pub fn after(&self, process: ProcessId, time: Time) -> Option<&Search> {
        self.searches(process).iter().find(|search| search.time >= time)
    }

    pub fn has_unsearched_failure(&self, process: ProcessId) -> bool {
        self.processes.get(process).is_some_and(|answers| answers.has_failed)
    }

    /// When the process last could not search, since it lacks the `gputrace` package.
    pub fn unsearchable(&self, process: ProcessId) -> Option<Time> {
        self.processes.get(process)?.unsearchable
    }
}

impl Answers {
    /// A hold of many blocks comes in several marks.
    fn hold(&mut self, hold: Hold) {
        match self.holds.last_mut().filter(|last| (last.how, &last.path) == (hold.how, &hold.path))
        {
            Some(last) => last.parts.extend(hold.parts),
            None => self.holds.push(hold),
        }
    }

    fn conclude(&mut self, time: Time, occasion: Occasion, is_complete: bool) {
        let mut holds = std::mem::take(&mut self.holds);
        holds.retain(|hold| !hold.parts.is_empty());
        holds.sort_by_key(|hold| std::cmp::Reverse(hold.bytes()));
        if self.searches.len() == 2 * KEPT {
            self.searches.remove(KEPT);
        }
        self.has_failed = false;
        self.searches.push(Search { time, occasion, is_complete, holds });
    }
}

/// Also whether they are tensors. A segment begins at the address of its first tensor.
fn parts_at(ledger: &Ledger, process: ProcessId, addresses: &HashSet<u64>) -> (Vec<Part>, bool) {
    let (mut parts, mut are_tensors) = (BTreeMap::new(), false);
    let blocks = ledger.blocks.made_by(process).filter(|info| info.is_in_use());
    for info in blocks.filter(|info| addresses.contains(&info.address)) {
        let (stack, device) = (info.stack, info.device);
        let empty = Part { stack, device, bytes: Bytes::ZERO, allocations: 0 };
        let part = parts.entry((stack, device)).or_insert(empty);
        (part.bytes, part.allocations) = (part.bytes + info.bytes, part.allocations + 1);
        are_tensors |= info.torch.allocated;
    }
    (parts.into_values().collect(), are_tensors)
}

impl View for Holders {
    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        match *notice {
            Notice::Shutdown { process, exception } => {
                let shutdown = Shutdown { exception: exception.map(Into::into) };
                self.processes.or_default(process).shutdown = Some(shutdown);
            }
            Notice::Failure(ref failed) if failed.is_shortage() => {
                self.processes.or_default(failed.call.process).has_failed = true
            }
            Notice::Search(process, mark) => {
                let answers = self.processes.or_default(process);
                match *mark {
                    Mark::Held { how, ref path, objects, ref addresses } => {
                        let (parts, are_tensors) = parts_at(ledger, process, addresses);
                        answers.hold(Hold { how, path: path.clone(), objects, are_tensors, parts });
                    }
                    Mark::Searched { occasion, is_complete } => {
                        answers.conclude(ledger.now, occasion, is_complete)
                    }
                    Mark::Unsearchable => answers.unsearchable = Some(ledger.now),
                    _ => {}
                }
            }
            _ => {}
        }
    }
}
