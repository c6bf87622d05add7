//! The one way into our own work, which keeps the program safe from it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use gputrace_format::{Memory, Origin, Record};

use crate::arch::Registers;
use crate::errno;
use crate::process::Process;
use crate::stack::{self, Bounds, Lease, Snapshot};

/// With less of the thread's stack left than this, we work on one of our own.
const STACK_NEEDED: u64 = 64 << 10;
const OWN_STACK: usize = 256 << 10;

thread_local! {
    static INSIDE: Cell<bool> = const { Cell::new(false) };
    /// The process, and this thread's id in it.
    static THREAD: Cell<(u32, u32)> = const { Cell::new((0, 0)) };
}

/// Proof that this thread is in its outermost hook. Inner ones pass straight through, so a call
/// that reaches us twice, by way of another preload, counts once.
pub struct Inside(PhantomData<*const ()>);

impl Inside {
    pub fn enter() -> Option<Self> {
        (!INSIDE.replace(true)).then(|| Self(PhantomData))
    }
}

impl Drop for Inside {
    fn drop(&mut self) {
        INSIDE.set(false);
    }
}

pub struct Recorder {
    pub process: &'static Process,
    registers: Registers,
    bounds: Bounds,
    lease: Option<Lease>,
    origin: Option<Origin>,
}

/// Runs `work` with `errno` kept and room on the stack. If it panics, recording stops.
#[inline(never)]
pub fn observe<T>(_: &Inside, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let registers = Registers::here();
    let _errno = errno::Preserved::now();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let bounds = Bounds::above(registers.sp);
        let run = || {
            work(&mut Recorder {
                process: Process::current(),
                registers,
                bounds,
                lease: None,
                origin: None,
            })
        };
        if bounds.room >= STACK_NEEDED { apart(run) } else { stacker::grow(OWN_STACK, run) }
    }));
    if outcome.is_err()
        && let Some(writer) = Process::existing().and_then(Process::existing_writer)
    {
        writer.lose_record();
    }
    outcome.ok()
}

/// Keeps the work's locals out of the frame that a small stack has to hold.
#[inline(never)]
fn apart<T>(work: impl FnOnce() -> T) -> T {
    work()
}

impl Recorder {
    pub fn memory(&self, memory: Memory) {
        self.process.young.note(&memory);
        self.process.record(&Record::Memory(memory));
    }

    fn lease(&mut self) -> &mut Lease {
        self.lease.get_or_insert_with(|| self.process.stacks.lease())
    }

    /// What is loaded now.
    pub fn loaded(&mut self) -> &Snapshot {
        &self.lease().snapshot
    }

    /// The thread and stack of the program's call.
    pub fn origin(&mut self) -> Origin {
        if let Some(origin) = self.origin {
            return origin;
        }
        let (process, registers, bounds) = (self.process, self.registers, self.bounds);
        let stack = stack::capture(process, self.lease(), registers, bounds);
        if THREAD.get().0 != process.pid() {
            THREAD.set((process.pid(), thread_id()));
        }
        *self.origin.insert(Origin { thread: THREAD.get().1, stack })
    }

    /// The calling thread's Python frames, innermost first, if they can be read.
    pub fn python_frames(&mut self) -> Option<&[stack::PythonFrame]> {
        let bounds = self.bounds;
        self.lease().refresh();
        self.lease().python_frames(bounds)
    }
}

pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}
