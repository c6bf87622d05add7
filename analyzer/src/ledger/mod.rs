//! Who holds what: a function of the run's records, in the order of their times. No I/O.

mod acquaintance;
mod attribution;
mod block;
mod calls;
mod contexts;
mod counted;
mod device;
pub mod engines;
mod gap;
mod heirs;
pub mod holdings;
mod ids;
mod keeping;
pub mod kin;
mod kv_caches;
mod leftover;
mod libraries;
mod lifetimes;
mod marks;
mod pools;
mod process;
mod references;
mod runner;
mod samples;
pub mod shortage;
pub mod snapshot;
mod span;
mod stacks;
mod tensors;
pub mod timeline;

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use gputrace_format::{Ending, Record, Time, Unseen};

pub use block::{Facts, Nature};
pub use device::{Device, uuid_from_text, uuid_text};
pub use gap::Gap;
pub use gputrace_format::OUT_OF_MEMORY;
pub use ids::{DeviceId, Identity, LogId, ModuleRef, ProcessId, SiteId, SpanId, StackRef, Table};
pub use kv_caches::Blockage;
pub use leftover::{Fate, Leftover};
pub use libraries::Library;
pub use marks::{Mark, Speaker, Sweep};
pub use process::{Process, Tally};
pub use runner::Runner;
pub use samples::{Balance, Watch};
pub use span::{Figures, Owner, Span, SpanKind};
pub use stacks::{Module, RawFrame, Stacks, is_harness, is_installed, is_users_python};
pub use tensors::{Fragment, Torch};

pub enum Event {
    Record(LogId, Time, Record),
    /// The log will have no more records.
    End(LogId, Ending),
    /// A file of the run that gave no record.
    Unreadable(String),
}

#[derive(Default)]
pub struct Ledger {
    pub now: Time,
    pub processes: Table<ProcessId, Process>,
    pub devices: Table<DeviceId, Device>,
    pub stacks: Stacks,
    pub spans: Table<SpanId, Span>,
    pub runners: Table<ids::RunnerId, Runner>,
    pub gaps: Vec<(Option<ProcessId>, Gap)>,
    pub watch: Watch,
    pub ends: kin::Ends,
    pub kv_caches: kv_caches::KvCaches,
    pub declared_pools: Vec<counted::Declared>,
    pub shortages: shortage::Shortages,
    pub engines: engines::Engines,
    pub timeline: timeline::Timeline,
    pub snapshots: snapshot::Snapshots,
    /// The pool of each block that stands for a rise in its count.
    counted_pools: HashMap<ids::BlockId, Arc<str>>,
    pub simulated: bool,
    /// How many times a span has begun or ended.
    pub boundaries: u64,
    blocks: block::Blocks,
    by_log: HashMap<LogId, ProcessId>,
    /// The processes that have not ended.
    living: BTreeSet<ProcessId>,
    /// The latest program of each process.
    by_identity: HashMap<Identity, ProcessId>,
    runner_ids: HashMap<Identity, ids::RunnerId>,
    /// The runners whose sessions have tests and have not ended.
    active: BTreeSet<ids::RunnerId>,
    attempts: HashMap<String, u32>,
    exports: references::Exports,
    trends: leftover::Trends,
}

impl Ledger {
    pub fn apply(&mut self, event: Event) {
        match event {
            Event::Record(log, time, record) => {
                self.now = self.now.max(time);
                match (self.by_log.get(&log), record) {
                    (Some(&process), record) => self.record(process, record),
                    (None, Record::Start(start)) => {
                        let process = self.begin_process(*start);
                        self.by_log.insert(log, process);
                    }
                    (None, _) => {}
                }
            }
            Event::End(log, ending) => {
                if let Some(process) = self.by_log.remove(&log) {
                    self.end_log(process, ending);
                }
            }
            Event::Unreadable(what) => self.gaps.push((None, Gap::Unreadable(what))),
        }
    }

    fn record(&mut self, id: ProcessId, record: Record) {
        let process = &mut self.processes[id];
        if process.ended.is_none() {
            process.last_seen = self.now;
        }
        match record {
            Record::Start(_) => {}
            Record::Title { name, arguments } => process.retitle(name, arguments),
            Record::Driver(driver) => self.meet_driver(id, &driver),
            Record::Python { version, readable, module } => {
                process.definitions.interpreter = readable.then_some(module);
                process.python = Some((version, readable));
            }
            Record::Module { id, path, build_id } => {
                self.stacks.define_module(&mut process.definitions, id, Module { path, build_id });
            }
            Record::Code { id, file, function } => {
                process.definitions.define_code(id, &process.start.directory, &file, &function);
            }
            Record::Stack { id, frames } => {
                self.stacks.define(&mut process.definitions, id, &frames)
            }
            Record::Memory(memory) => self.memory(id, memory),
            Record::Boundary(boundary) => self.boundary(id, boundary),
            Record::Mark(text) => self.mark(id, &text),
            Record::Census(census) => self.census(id, &census),
            Record::Exec => process.exec_began = Some(self.now),
            Record::ExecFailed => process.exec_began = None,
            Record::Exit => {
                let identity = process.identity();
                self.end_process(id);
                self.note_end(identity, Some(kin::Manner::Exit(None)));
            }
            Record::Unseen(unseen) => {
                if matches!(unseen, Unseen::TensorTotals { .. } | Unseen::TensorVolume) {
                    self.give_up_tensors(id);
                }
                self.note_gap(id, Gap::Unseen(unseen));
            }
            Record::WorkspaceCode { module, start, end } => {
                process.definitions.workspace_code = Some((module, start..end))
            }
            Record::KvCache { context, held, capacity, call } => {
                self.kv_call(id, context, held, capacity, call)
            }
            Record::Observation(observation) => self.observation(id, observation),
        }
    }
}
