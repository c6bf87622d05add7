//! Who holds what: a function of the run's records, in the order of their times. It does no I/O,
//! and knows no settings.
//!
//! Three parts keep the state. `processes` knows who lives, `blocks` knows the memory, and `scopes`
//! knows the tests and what each left. The `Ledger` hands each record to the part that it concerns,
//! and then passes the changes of blocks on to `scopes` and to the views.

mod blocks;
mod compacted;
mod devices;
mod fork_holders;
mod gap;
mod ids;
mod lifetimes;
mod memory;
mod per_device;
mod processes;
mod scopes;
mod stacks;
mod view;

use gputrace_format::{ModuleId, Record, StackId, Time, Unseen};

use crate::run::{Event, Mark, Speaker};
pub use blocks::{
    Block, BlockId, BlockInfo, BlockKind, Blocks, Change, Holdings, Step, Tally, Torch, by_device,
};
pub use devices::{Device, Devices};
pub use gap::Gap;
pub use ids::{
    DeviceId, FrameRef, IdMap, ModuleRef, NameId, Names, PlaceId, ProcessId, RunnerId, SiteId,
    SpanId, StackRef, Table,
};
pub use per_device::PerDevice;
pub use processes::{End, Manner, Process, Processes};
pub use scopes::{Fate, Figures, Leftover, Owner, Runner, Scopes, Span, SpanKind};
pub use stacks::{
    Composition, Library, Module, PlaceName, Purpose, RawFrame, Stack, Stacks, file_name,
    is_harness, is_installed, is_users_python, library_rank,
};
pub use view::{Call, CallSite, FailedCall, Notice, PYTORCH, View};

/// Only the ledger can change its parts. Others read them.
#[derive(Default)]
pub struct Ledger {
    pub now: Time,
    pub processes: Processes,
    pub blocks: Blocks,
    pub scopes: Scopes,
    pub devices: Devices,
    pub stacks: Stacks,
    pub simulated: bool,
    /// A test runner has been at work, or `gputrace mark`. A program's own spans do not count.
    pub has_tests: bool,
    pub compaction: compacted::Compaction,
    gaps: Vec<(Option<ProcessId>, Gap)>,
}

impl blocks::Owners for Scopes {
    fn owner_of(&self, process: &Process) -> Option<Owner> {
        self.owner_now(process)
    }
}

impl Ledger {
    pub fn apply(&mut self, event: Event, view: &mut impl View) {
        match event {
            Event::Records(log, records) => {
                let mut writer = self.processes.writer_of(log);
                for (time, record) in records {
                    self.now = self.now.max(*time);
                    match (writer, record) {
                        (Some(id), record) => self.record(id, record, view),
                        (None, Record::Start(start)) => {
                            writer = Some(self.begin_process(log, start, view))
                        }
                        (None, _) => {}
                    }
                }
            }
            Event::Routine(log, records) => match self.processes.writer_of(log) {
                Some(id) => self.routine(id, records, view),
                None => self.now = records.iter().fold(self.now, |now, (time, _)| now.max(*time)),
            },
            Event::End(log, ending) => self.end_log(log, ending, view),
            Event::Compacted(time, compacted) => self.compacted(time, compacted, view),
            Event::Unreadable(what) => self.gaps.push((None, Gap::Unreadable(what))),
        }
    }

    pub fn gaps(&self) -> &[(Option<ProcessId>, Gap)] {
        &self.gaps
    }

    /// The test or fixture that answers for what the process does now.
    #[inline(always)]
    pub fn owner_now(&self, process: ProcessId) -> Option<Owner> {
        self.scopes.owner_by_id(process, &self.processes)
    }

    fn record(&mut self, id: ProcessId, record: &Record, view: &mut impl View) {
        let process = self.processes.edit(id);
        process.note_record(self.now, matches!(record, Record::Memory(_)));
        match record {
            Record::Start(_) => {}
            Record::Memory(memory) => return self.memory(id, memory, view),
            Record::Title { name, arguments } => process.retitle(name, arguments),
            Record::Driver(driver) => {
                self.simulated |= driver.simulated;
                process.ordinals = self.devices.meet_driver(driver);
            }
            Record::Python { version, readable, module } => {
                process.definitions.interpreter = readable.then_some(*module);
                process.python = Some((version.clone(), *readable));
            }
            Record::Module { id, path, build_id } => {
                let module = Module { path: path.clone(), build_id: build_id.clone() };
                self.stacks.define_module(&mut process.definitions, *id, module);
            }
            Record::Code { id, file, function } => {
                process.definitions.define_code(*id, &process.start.directory, file, function);
            }
            Record::Stack { id, frames } => {
                self.stacks.define(&mut process.definitions, *id, frames)
            }
            Record::WorkspaceCode { module, start, end } => {
                process.definitions.workspace_code = Some((*module, *start..*end))
            }
            Record::Boundary(boundary) => {
                self.has_tests = true;
                self.edit_scopes(|it, cx| it.boundary(cx, id, boundary))
            }
            Record::Mark(text) => match serde_json::from_str(text) {
                Ok(mark) => self.mark(id, mark, view),
                Err(_) => self.note_gap(id, Gap::Mark),
            },
            Record::Census(census) => self.census(id, census, view),
            Record::Exec => process.exec_began = Some(self.now),
            Record::ExecFailed => process.exec_began = None,
            Record::Exit => self.end_process(id, Some(Manner::Exit(None)), view),
            Record::Unseen(unseen) => {
                if matches!(unseen, Unseen::TensorTotals { .. } | Unseen::TensorVolume) {
                    self.edit_blocks(|blocks, cx| blocks.give_up_tensors(cx, id));
                }
                self.note_gap(id, Gap::Unseen(unseen.clone()));
            }
            &Record::KvCache { context, held, capacity, call } => {
                view.notice(self, &Notice::KvCache { process: id, context, held, capacity, call })
            }
            Record::Observation(observation) => self.observation(id, observation, view),
        }
        self.pass_on_changes(view);
        self.pass_on_ended_spans(view);
    }

    fn mark(&mut self, id: ProcessId, mark: Mark, view: &mut impl View) {
        self.has_tests |= mark.is_runners();
        let process = self.processes.edit(id);
        match mark {
            Mark::Pool { name, path } => self.stacks.declare_pool(name, path),
            Mark::Count { pool, device, bytes } => self.count_pool(id, &pool, device, bytes),
            Mark::Shutdown { exception } => {
                self.blocks.note_shutdown(id);
                view.notice(
                    self,
                    &Notice::Shutdown { process: id, exception: exception.as_deref() },
                )
            }
            Mark::Held { .. } | Mark::Searched { .. } | Mark::Unsearchable => {
                view.notice(self, &Notice::Search(id, &mark))
            }
            Mark::Cell { file, number, lines } => self.stacks.name_cell(file, number, lines),
            Mark::Collecting { is_on } => process.is_collecting_garbage = is_on,
            Mark::DropoutCode { module, start, end } => {
                process.definitions.dropout_code = Some((ModuleId(module), start..end))
            }
            Mark::Unused { .. } | Mark::Skipped { .. } | Mark::Seat(_) | Mark::Booking(_) => {
                view.notice(self, &Notice::Mark { process: id, mark: &mark })
            }
            Mark::GradientStack { id, backward, forward } => {
                let ids = [id, backward, forward].map(StackId);
                self.stacks.define_gradient(&mut process.definitions, ids)
            }
            Mark::PrivatePool { pool: address, stack } => {
                let made_at = Some(process.definitions.stack(StackId(stack)));
                view.notice(self, &Notice::PrivatePool { process: id, address, made_at })
            }
            Mark::PrivatePoolEnd { pool: address } => {
                view.notice(self, &Notice::PrivatePool { process: id, address, made_at: None })
            }
            Mark::Launch { child, stack } => {
                let stack = process.definitions.stack(StackId(stack));
                view.notice(self, &Notice::Launch { process: id, child, stack })
            }
            Mark::Exit { code } => process.failing_exit = Some((self.now, code)),
            _ => {
                let is_for_parent = matches!(
                    mark,
                    Mark::Begin { speaker: Speaker::Parent, .. }
                        | Mark::End { speaker: Speaker::Parent, .. }
                );
                let Some(runner) = self.scopes.runner_at(process, is_for_parent.into()) else {
                    return;
                };
                match (&mark, self.scopes[runner].test()) {
                    (&Mark::Refused { ref engine, fraction, needed }, Some(test)) => {
                        view.notice(self, &Notice::Refused { test, engine, fraction, needed })
                    }
                    (Mark::Unsearched { .. }, Some(test)) => {
                        self.gaps.push((None, Gap::Unsearched(self.scopes[test].name.clone())));
                        self.gaps.dedup();
                    }
                    _ => {}
                }
                self.edit_scopes(|scopes, cx| scopes.mark(cx, runner, mark));
            }
        }
    }

    fn note_gap(&mut self, process: ProcessId, gap: Gap) {
        let entry = (Some(process), gap);
        if !self.gaps.iter().rev().take(64).any(|known| *known == entry) {
            self.gaps.push(entry);
        }
    }

    fn edit_blocks<T>(&mut self, edit: impl FnOnce(&mut Blocks, &blocks::Context) -> T) -> T {
        let (blocks, cx) = self.blocks_to_edit();
        edit(blocks, &cx)
    }

    #[inline(always)]
    fn blocks_to_edit(&mut self) -> (&mut Blocks, blocks::Context<'_>) {
        let Self { now, processes, blocks, scopes, stacks, .. } = self;
        (blocks, blocks::Context { now: *now, processes, stacks, owners: scopes })
    }

    fn edit_scopes<T>(&mut self, edit: impl FnOnce(&mut Scopes, &mut scopes::Context) -> T) -> T {
        let (scopes, mut cx) = self.scopes_to_edit();
        scopes.forget_peaks_reached();
        edit(scopes, &mut cx)
    }

    #[inline(always)]
    fn scopes_to_edit(&mut self) -> (&mut Scopes, scopes::Context<'_>) {
        let Self { now, processes, blocks, scopes, devices, stacks, .. } = self;
        (scopes, scopes::Context { now: *now, processes, blocks, devices, stacks })
    }

    /// Passes on all that a record changed: what `blocks` has listed, and then the change that it
    /// returned. For most records that one is all, and the compiler knows its kind.
    #[inline(always)]
    fn pass_on(&mut self, last: Option<Change>, view: &mut impl View) {
        match last {
            Some(change) if !self.blocks.has_changes() => self.pass_on_change(&change, view),
            _ => {
                self.blocks.list_change(last);
                self.pass_on_changes(view);
            }
        }
    }

    #[inline(never)]
    fn pass_on_changes(&mut self, view: &mut impl View) {
        let changes = self.blocks.take_changes();
        for change in &changes {
            self.pass_on_change(change, view);
        }
        self.blocks.reuse(changes);
    }

    #[inline(always)]
    fn pass_on_change(&mut self, change: &Change, view: &mut impl View) {
        let (scopes, mut cx) = self.scopes_to_edit();
        scopes.block_changed(&mut cx, change);
        if !matches!(change.step, Step::Unmapped | Step::Remapped) {
            view.block_changed(self, change);
        }
    }

    fn pass_on_ended_spans(&mut self, view: &mut impl View) {
        for span in self.scopes.take_ended() {
            view.notice(self, &Notice::SpanEnded(span));
        }
    }
}
