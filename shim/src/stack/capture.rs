//! Takes the calling thread's stack, and defines it in the log if it is new.

use std::hash::{BuildHasher, Hasher};
use std::ops::Range;

use foldhash::quality::FixedState;
use gputrace_format::{CodeId, Frame, ModuleId, Record, StackId};

use super::known_lines::KnownLines;
use super::python::{self, PythonFrame};
use super::snapshot::Module;
use super::unwind::{self, NativeFrame};
use super::workspace::Workspace;
use super::{Bounds, Lease, Snapshot};
use crate::arch::Registers;
use crate::cancellation;
use crate::process::Process;

/// These stand in `Seen` for records that have no id.
const PYTHON_RECORD: u64 = 1;
const WORKSPACE_RECORD: u64 = 2;
const DROPOUT_RECORD: u64 = 3;

#[inline(always)]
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

/// `None` for a thread that has no Python frames.
pub fn capture_python(process: &Process, lease: &mut Lease, bounds: Bounds) -> Option<StackId> {
    lease.snapshot.python.as_ref()?;
    let id = identify(&lease.snapshot, 0);
    if !process.stacks.seen.has(id.0) {
        let python = Some(lease.python_frames(bounds)).filter(|frames| !frames.is_empty())?;
        let definitions = Definitions::new(process, lease);
        definitions
            .once(id.0, || Record::Stack { id, frames: definitions.interleave(&[], &python) });
    }
    Some(id)
}

#[inline(always)]
fn identify(snapshot: &Snapshot, native: u64) -> StackId {
    let python = snapshot.python.as_ref().map_or(0, |python| python.hash_frames());
    StackId(FixedState::default().hash_one((native, python)))
}

#[cold]
#[inline(never)]
fn learn(process: &Process, lease: &mut Lease, registers: Registers, bounds: Bounds) -> StackId {
    let _cancellation = cancellation::Postponed::now();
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
        process.note_new_stack();
        let frames = Definitions::new(process, lease)
            .interleave(&lease.unwinding.frames, &lease.python_frames(bounds));
        process.record(&Record::Stack { id, frames });
    });
    id
}

/// Turns raw frames into the log's, defining the modules and functions that they name.
struct Definitions<'a> {
    process: &'a Process,
    snapshot: &'a Snapshot,
    lines: &'a KnownLines,
}

impl<'a> Definitions<'a> {
    fn new(process: &'a Process, space: &'a Workspace) -> Self {
        Self { process, snapshot: &space.snapshot, lines: &space.lines }
    }

    /// A Python frame goes just inside the native frame of the interpreter loop that runs it, and
    /// stands for the interpreter's own frames. Those are half of a stack under pytest.
    fn interleave(&self, native: &[NativeFrame], python: &[PythonFrame]) -> Vec<Frame> {
        self.interpreter();
        self.pytorch_code();
        let truncated = native.len() == unwind::MAX_FRAMES || python.len() == python::MAX_FRAMES;
        let mut frames = Vec::with_capacity(native.len() + python.len() + 1);
        let hidden = self.snapshot.interpreter().filter(|_| !python.is_empty()).unwrap_or_default();
        let mut python = python.iter().peekable();
        for frame in native {
            while let Some(inner) = python.next_if(|inner| inner.anchor < frame.top) {
                frames.push(self.python(inner));
            }
            if !hidden.contains(&frame.address) {
                frames.extend(self.native(frame.address));
            }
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
        let key = self.snapshot.python.as_ref().map_or(0, |python| python.hash_frame(frame));
        self.lines.get_or_find(key, || {
            let (file, function) = (frame.file(), frame.function());
            let id = CodeId(FixedState::default().hash_one((&file, &function)));
            self.once(id.0, || Record::Code { id, file: file.text(), function: function.text() });
            Frame::Python { code: id, line: frame.line() }
        })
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

    /// Where PyTorch makes the tensors that it keeps for its libraries.
    fn pytorch_code(&self) {
        self.code(WORKSPACE_RECORD, &self.snapshot.workspace_code, |module, [start, end]| {
            Record::WorkspaceCode { module, start, end }
        });
        self.code(DROPOUT_RECORD, &self.snapshot.dropout_code, |ModuleId(module), [start, end]| {
            let fields = format!(r#""module":{module},"start":{start},"end":{end}"#);
            Record::Mark(format!(r#"{{"mark":"dropout_code",{fields}}}"#))
        });
    }

    fn code(&self, id: u64, code: &Option<Range<u64>>, record: fn(ModuleId, [u64; 2]) -> Record) {
        if let Some(code) = code
            && let Some(module) = self.snapshot.module_at(code.start)
        {
            let extent = [code.start, code.end].map(|address| address.wrapping_sub(module.bias));
            self.once(id, || record(self.module(module), extent));
        }
    }

    fn once(&self, id: u64, record: impl FnOnce() -> Record) {
        self.process.stacks.seen.once(id, || self.process.record(&record()));
    }
}
