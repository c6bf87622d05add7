//! llama.cpp's KV cache, which is one block to the driver however full it is.

use std::cell::Cell;
use std::ffi::CStr;
use std::mem::transmute;
use std::sync::OnceLock;

use gputrace_format::{KvCall, Record};

use crate::loader::{self, Object};
use crate::recorder::{Inside, observe};

/// How many copies of the library one process can have followed.
const COPIES: usize = 2;
const NO_SLOT: i32 = 1;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Meaning {
    /// Takes its batch by value, with the count of tokens first.
    Decode,
    /// Takes an opaque batch.
    Process,
    /// Adds to an opaque batch, and returns the new entry's index.
    Add,
    Free,
}

const CALLS: [(&CStr, Meaning); 5] = [
    (c"llama_decode", Meaning::Decode),
    (c"llama_process", Meaning::Process),
    (c"llama_batch_ext_add", Meaning::Add),
    (c"llama_batch_ext_add_token", Meaning::Add),
    (c"llama_free", Meaning::Free),
];

macro_rules! export_calls {
    ($($name:ident = $call:literal),*) => {
        $(export_diverted!($name => choose::<$call>);)*
        const WRAPPERS: [[Signature; COPIES]; CALLS.len()] = [$([wrapper::<$call, 0>, wrapper::<$call, 1>]),*];
    };
}

export_calls!(
    llama_decode = 0,
    llama_process = 1,
    llama_batch_ext_add = 2,
    llama_batch_ext_add_token = 3,
    llama_free = 4
);

/// More than any release's batch. A structure this large is passed on the stack, so this carries a
/// smaller one unchanged whatever its layout, and is ignored by a function that takes none.
#[repr(C)]
#[derive(Clone, Copy)]
struct StackArguments([u64; 16]);

type Signature = unsafe extern "C-unwind" fn(u64, u64, u64, StackArguments) -> i32;

/// A build that has all the queries that we need.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Build {
    calls: [Option<usize>; CALLS.len()],
    /// The capacity, the number of sequences, the cache, and a sequence's first and last position.
    queries: [usize; 5],
}

static BUILDS: [OnceLock<Build>; COPIES] = [const { OnceLock::new() }; COPIES];

thread_local! {
    /// One of these calls may be made of another.
    static IS_WITHIN: Cell<bool> = const { Cell::new(false) };
    /// The opaque batch that this thread last added to, and its length.
    static BATCH: Cell<(u64, u32)> = const { Cell::new((0, 0)) };
}

impl Build {
    fn of(object: &Object) -> Option<Self> {
        let names = [
            c"llama_n_ctx",
            c"llama_n_seq_max",
            c"llama_get_memory",
            c"llama_memory_seq_pos_min",
            c"llama_memory_seq_pos_max",
        ];
        let queries = names.map(|name| object.function(name).unwrap_or(0));
        (!queries.contains(&0))
            .then(|| Self { calls: CALLS.map(|(name, _)| object.function(name)), queries })
    }

    /// The tokens held and the capacity. `None` for a context with no cache.
    fn usage(&self, context: u64) -> Option<(u64, u64)> {
        // SAFETY: the documented signatures, of which only the cache's query returns more than 32
        // bits. The context is live, and sequences are within their limit, past which they abort.
        let ask = |query: usize, object: u64, sequence: u32| unsafe {
            transmute::<usize, unsafe extern "C" fn(u64, u32) -> u64>(self.queries[query])(
                object, sequence,
            )
        };
        let (capacity, sequences) =
            (u64::from(ask(0, context, 0) as u32), ask(1, context, 0) as u32);
        let cache = Some(ask(2, context, 0)).filter(|cache| *cache != 0)?;
        let length = |sequence| {
            let (first, last) = (ask(3, cache, sequence) as i32, ask(4, cache, sequence) as i32);
            if last < 0 { 0 } else { u64::from(last.abs_diff(first.max(0))) + 1 }
        };
        // Sequences can share cells.
        Some(((0..sequences).map(length).sum::<u64>().min(capacity), capacity))
    }
}

pub fn call_named(name: &CStr) -> Option<usize> {
    CALLS.iter().position(|(known, _)| *known == name)
}

/// The function that our export hides. A library's own call stays within that library.
pub fn hidden(call: usize, caller: u64) -> Option<usize> {
    let defined = |object: &Object| object.function(CALLS[call].0).filter(|_| !object.is_ours());
    loader::visit(|object| defined(object).filter(|_| object.contains(caller)))
        .or_else(|| loader::visit(defined))
}

/// What the program gets in place of `real`. A build that we don't recognise is left alone.
pub fn substitute(call: usize, real: usize) -> usize {
    let build =
        loader::visit(|object| object.contains(real as u64).then(|| Build::of(object))).flatten();
    let build = build.filter(|build| build.calls[call] == Some(real));
    let copy = build
        .and_then(|build| BUILDS.iter().position(|known| *known.get_or_init(|| build) == build));
    copy.map_or(real, |copy| WRAPPERS[call][copy] as usize)
}

extern "C" fn choose<const CALL: usize>(_: u64, _: u64, _: u64, caller: u64) -> usize {
    extern "C" fn absent() -> i32 {
        -1
    }
    hidden(CALL, caller).map_or(absent as *const () as usize, |real| substitute(CALL, real))
}

unsafe extern "C-unwind" fn wrapper<const CALL: usize, const COPY: usize>(
    object: u64,
    second: u64,
    third: u64,
    stacked: StackArguments,
) -> i32 {
    struct Within;
    impl Drop for Within {
        fn drop(&mut self) {
            IS_WITHIN.set(false);
        }
    }
    let Some((build, Some(real))) = BUILDS[COPY].get().map(|build| (build, build.calls[CALL]))
    else {
        return -1;
    };
    // SAFETY: the program's own arguments, in the places where it put them.
    let real = || unsafe { transmute::<usize, Signature>(real)(object, second, third, stacked) };
    if object == 0 || IS_WITHIN.replace(true) {
        return real();
    }
    let _within = Within;
    let record = |outcome: Outcome| {
        Inside::enter().and_then(|inside| record(&inside, build, object, outcome))
    };
    let meaning = CALLS[CALL].1;
    if meaning == Meaning::Free {
        record(Outcome::Freed);
    }
    let result = real();
    let batch = match meaning {
        Meaning::Decode => Some(stacked.0[0] as u32),
        _ => Some(BATCH.get()).filter(|(batch, _)| *batch == third).map(|(_, length)| length),
    };
    match (meaning, result) {
        (Meaning::Add, index @ 0..) => BATCH.set((object, index as u32 + 1)),
        (Meaning::Decode | Meaning::Process, 0) => drop(record(Outcome::Fitted)),
        (Meaning::Decode | Meaning::Process, NO_SLOT) => drop(record(Outcome::Refused(batch))),
        _ => {}
    }
    result
}

enum Outcome {
    Fitted,
    Refused(Option<u32>),
    Freed,
}

fn record(inside: &Inside, build: &Build, context: u64, outcome: Outcome) -> Option<()> {
    observe(inside, |recorder| {
        let (held, capacity) = build.usage(context)?;
        let call = match outcome {
            Outcome::Fitted => KvCall::Fitted,
            Outcome::Refused(batch) => KvCall::Refused { batch, origin: recorder.origin() },
            Outcome::Freed => KvCall::Freed,
        };
        recorder.process.record(&Record::KvCache { context, held, capacity, call });
        Some(())
    })?
}
