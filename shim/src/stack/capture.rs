//! Takes the calling thread's stack, and defines it in the log if it is new.

use std::hash::{BuildHasher, Hasher};

use foldhash::quality::FixedState;
use gputrace_format::{CodeId, Frame, ModuleId, Record, StackId};

use super::python::{self, PythonFrame};
use super::snapshot::Module;
use super::unwind::{self, NativeFrame};
use super::workspace::Workspace;
use super::{Bounds, Lease, Snapshot};
use crate::arch::Registers;
use crate::process::Process;

/// These stand in `Seen` for records that have no id.
const PYTHON_RECORD: u64 = 1;
const WORKSPACE_RECORD: u64 = 2;

#[inline]
pub fn capture(
    process: &Process,
    space: &mut Lease,
    registers: Registers,
    bounds: Bounds,
) -> StackId {
    let Workspace { known, snapshot, .. } = &mut **space;
    if let Ok(native) = known.find(registers, bounds) {
        let id = identify(snapshot, native.hash);
        if id == native.defined || process.stacks.seen.has(id.0) {
            native.defined = id;
            return id;
        }
    }
    learn(process, space, registers, bounds)
}

#[inline]
fn identify(snapshot: &Snapshot, native: u64) -> StackId {
    let python = snapshot.python.as_ref().map_or(0, |python| python.hash_frames());
    StackId(FixedState::default().hash_one((native, python)))
}

#[cold]
fn learn(process: &Process, lease: &mut Lease, registers: Registers, bounds: Bounds) -> StackId {
    lease.refresh();
    let space = &mut **lease;
    let miss = space.known.find(registers, bounds).err();
    let is_plain = space.unwinding.run(&space.snapshot, registers, bounds);
    let mut hasher = FixedState::default().build_hasher();
    // After an unload, the same addresses may be other code.
    hasher.write_u64(space.snapshot.generation.unloads);
    space.unwinding.frames.iter().for_each(|frame| hasher.write_u64(frame.address));
    let native = hasher.finish();
    if let Some(miss) = miss.filter(|_| is_plain) {
        space.known.add(miss, &space.unwinding.clues, native, &process.stacks.weight);
    }
    let id = identify(&space.snapshot, native);
    process.stacks.seen.once(id.0, || {
        process.record_title();
        lease.python_frames(bounds);
        let frames = Definitions { process, snapshot: &lease.snapshot }
            .interleave(&lease.unwinding.frames, &lease.python);
        process.record(&Record::Stack { id, frames });
    });
    id
}

/// Turns raw frames into the log's, defining the modules and functions that they name.
struct Definitions<'a> {
    process: &'a Process,
    snapshot: &'a Snapshot,
}

impl Definitions<'_> {
    /// A Python frame goes just inside the native frame of the interpreter loop that runs it.
    fn interleave(&self, native: &[NativeFrame], python: &[PythonFrame]) -> Vec<Frame> {
        self.interpreter();
        self.workspace_code();
        let truncated = native.len() == unwind::MAX_FRAMES || python.len() == python::MAX_FRAMES;
        let mut frames = Vec::with_capacity(native.len() + python.len() + 1);
        let mut python = python.iter().peekable();
        for frame in native {
            while let Some(inner) = python.next_if(|inner| inner.anchor < frame.top) {
                frames.push(self.python(inner));
            }
            frames.extend(self.native(frame.address));
        }
        frames.extend(python.map(|frame| self.python(frame)));
        frames.extend(truncated.then_some(Frame::Truncated));
        frames
    }

    fn native(&self, address: u64) -> Option<Frame> {
        let Some(module) = self.snapshot.module_at(address) else { return Some(Frame::Generated) };
        (!module.is_ours).then(|| Frame::Native {
            module: self.module(module),
            address: address.wrapping_sub(module.bias),
        })
    }

    fn module(&self, module: &Module) -> ModuleId {
        self.once(module.id.0, || self.snapshot.describe(module));
        module.id
    }

    fn python(&self, frame: &PythonFrame) -> Frame {
        let (file, function) = (frame.file(), frame.function());
        let id = CodeId(FixedState::default().hash_one((&file, &function)));
        self.once(id.0, || Record::Code { id, file: file.text(), function: function.text() });
        Frame::Python { code: id, line: frame.line() }
    }

    fn interpreter(&self) {
        if let Some(python) = &self.snapshot.python
            && let Some(module) = self.snapshot.module_at(python.address())
        {
            self.once(PYTHON_RECORD, || Record::Python {
                version: python.version.clone(),
                readable: python.is_readable(),
                module: self.module(module),
            });
        }
    }

    fn workspace_code(&self) {
        if let Some(code) = &self.snapshot.workspace_code
            && let Some(module) = self.snapshot.module_at(code.start)
        {
            let [start, end] =
                [code.start, code.end].map(|address| address.wrapping_sub(module.bias));
            self.once(WORKSPACE_RECORD, || Record::WorkspaceCode {
                module: self.module(module),
                start,
                end,
            });
        }
    }

    fn once(&self, id: u64, record: impl FnOnce() -> Record) {
        self.process.stacks.seen.once(id, || self.process.record(&record()));
    }
}
