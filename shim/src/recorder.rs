//! The one way into our own work, which keeps the program safe from it.

use std::cell::Cell;
use std::marker::PhantomData;
use std::panic::{AssertUnwindSafe, catch_unwind};

use gputrace_format::{Memory, Origin, Record, StackId};

use crate::arch::Registers;
use crate::process::Process;
use crate::stack::{self, Bounds, Lease, Snapshot};
use crate::{autograd, cancellation, errno};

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

/// Runs `work` with `errno` kept, no cancellation and room on the stack. If it panics, recording stops.
#[inline(always)]
pub fn observe<T>(inside: &Inside, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let _cancellation = cancellation::Postponed::now();
    observe_routine(inside, |recorder| apart(|| work(recorder)))
}

/// As `observe`, for recording an ordinary allocation, free or tensor. That reaches no cancellation
/// point, so cancellation stays on. Each rarer step that `work` can lead to must postpone it itself,
/// and keep its locals out of this frame, which a small stack has to hold.
///
/// The usual steps are inlined here. The processor remembers only so many return addresses, and each
/// level of our calls pushes out one of the program's.
#[inline(never)]
pub fn observe_routine<T>(_: &Inside, work: impl FnOnce(&mut Recorder) -> T) -> Option<T> {
    let registers = Registers::here();
    let _errno = errno::Preserved::now();
    let outcome = catch_unwind(AssertUnwindSafe(|| {
        let bounds = Bounds::above(registers.sp);
        if bounds.room >= STACK_NEEDED {
            work(&mut Recorder::new(registers, bounds))
        } else {
            on_own_stack(move || work(&mut Recorder::new(registers, bounds)))
        }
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

#[cold]
#[inline(never)]
fn on_own_stack<T>(work: impl FnOnce() -> T) -> T {
    let _cancellation = cancellation::Postponed::now();
    stacker::grow(OWN_STACK, work)
}

impl Recorder {
    #[inline(always)]
    fn new(registers: Registers, bounds: Bounds) -> Self {
        Self { process: Process::current(), registers, bounds, lease: None, origin: None }
    }

    #[inline(always)]
    pub fn memory(&self, memory: Memory) {
        self.process.recent.note(&memory);
        self.process.record(&Record::Memory(memory));
    }

    #[inline(always)]
    fn lease(&mut self) -> &mut Lease {
        match self.lease {
            Some(ref mut lease) => lease,
            None => self.borrow_workspace(),
        }
    }

    #[inline(always)]
    fn borrow_workspace(&mut self) -> &mut Lease {
        self.lease.insert(self.process.stacks.lease()).catch_up()
    }

    /// What is loaded now.
    #[inline(always)]
    pub fn loaded(&mut self) -> &Snapshot {
        &self.lease().snapshot
    }

    /// The thread and stack of the program's call.
    #[inline(always)]
    pub fn origin(&mut self) -> Origin {
        if let Some(origin) = self.origin {
            return origin;
        }
        let (process, registers, bounds) = (self.process, self.registers, self.bounds);
        let stack = stack::capture(process, self.lease(), registers, bounds);
        let stack = autograd::with_forward_stack(process, stack);
        if THREAD.get().0 != process.pid() {
            THREAD.set((process.pid(), thread_id()));
        }
        *self.origin.insert(Origin { thread: THREAD.get().1, stack })
    }

    /// A stack of the calling thread's Python frames alone, if it has any. It needs no unwinding.
    pub fn python_stack(&mut self) -> Option<StackId> {
        let (process, bounds) = (self.process, self.bounds);
        stack::capture_python(process, self.lease(), bounds)
    }

    /// The calling thread's Python frames, innermost first. Empty if they cannot be read.
    pub fn python_frames(&mut self) -> Vec<stack::PythonFrame<'_>> {
        let bounds = self.bounds;
        self.lease().refresh();
        self.lease().python_frames(bounds)
    }
}

pub fn thread_id() -> u32 {
    rustix::thread::gettid().as_raw_pid() as u32
}
