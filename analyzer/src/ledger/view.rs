//! What the ledger tells its views.

use gputrace_format::past::{self, Skipped};
use gputrace_format::{KvCall, Observation, Overhead, Time};

use super::{Change, DeviceId, Ledger, Owner, ProcessId, SiteId, SpanId, StackRef};
use crate::run::Mark;
use crate::units::Bytes;

/// Something that is worked out from the records beside the ledger, such as the timeline.
///
/// A view is told of a record once the ledger has applied all of it.
pub trait View {
    /// This runs for each allocation and each free of a run, so it has to be quick. It is inlined into
    /// the ledger's loop. A view that seldom has work should test for that here, and hand a copy of the
    /// change to a function that is not inlined: a reference would force every change into memory.
    #[inline]
    fn block_changed(&mut self, _ledger: &Ledger, _change: &Change) {}

    fn notice(&mut self, _ledger: &Ledger, _notice: &Notice) {}
}

/// Anything but the change of a block.
pub enum Notice<'a> {
    /// The driver may have taken memory whose size no call reports.
    Overhead(Call, Overhead),
    /// The program asked how much memory is free.
    Query {
        call: Call,
        free: Bytes,
        total: Bytes,
    },
    Failure(FailedCall<'a>),
    /// A call on a llama.cpp context, and the tokens in its KV cache after that.
    KvCache {
        process: ProcessId,
        context: u64,
        held: u64,
        capacity: u64,
        call: KvCall,
    },
    /// The test has failed with this engine's words for a refusal to start.
    Refused {
        test: SpanId,
        engine: &'a str,
        fraction: Option<f64>,
        needed: Option<Bytes>,
    },
    Observation {
        collector: ProcessId,
        observation: &'a Observation,
    },
    /// A mark that changes nothing in the ledger.
    Mark {
        process: ProcessId,
        mark: &'a Mark,
    },
    /// The program makes a `torch.cuda.MemPool` or, with no `made_at`, destroys it.
    PrivatePool {
        process: ProcessId,
        address: u64,
        made_at: Option<StackRef>,
    },
    /// The process has started a program, whose pid is `child`.
    Launch {
        process: ProcessId,
        child: u32,
        stack: StackRef,
    },
    SpanEnded(SpanId),
    /// In a compacted past: the ledger has all that was held at this instant.
    Exact,
    /// In a compacted past: what was left out since the process's last record.
    Skipped {
        process: ProcessId,
        skipped: Skipped,
    },
    /// At the end of a compacted past: how many such calls were left out of it.
    Omitted {
        call: Call,
        kind: &'a past::Call,
        count: u64,
    },
    /// That many tensors came and went, and were left out of the log.
    Folded {
        process: ProcessId,
        stack: StackRef,
        device: DeviceId,
        count: u64,
    },
    /// The Python interpreter is about to shut down, because of that uncaught exception.
    Shutdown {
        process: ProcessId,
        exception: Option<&'a str>,
    },
    /// One of the marks by which a process tells of a search of its heap.
    Search(ProcessId, &'a Mark),
    /// The program is ending, and still holds its memory.
    ProcessEnding(ProcessId),
}

/// Who made a call, where and when.
#[derive(Clone, Copy, Debug)]
pub struct Call {
    pub process: ProcessId,
    /// `None` is the host.
    pub device: Option<DeviceId>,
    pub stack: StackRef,
    pub site: SiteId,
    pub thread: u32,
    pub at: Time,
    /// `None` too if several tests were running, and the call may be any one's.
    pub owner: Option<Owner>,
    /// The test that was open, even if a wider fixture was running.
    pub test: Option<SpanId>,
}

/// What the calls that are counted together have in common.
pub type CallSite = (ProcessId, Option<DeviceId>, Option<SpanId>, SiteId);

impl Call {
    pub fn call_site(&self) -> CallSite {
        (self.process, self.device, self.owner.map(|owner| owner.span), self.site)
    }
}

/// The `function` of a failure that PyTorch's allocator reported itself.
pub const PYTORCH: &str = "PyTorch";

pub struct FailedCall<'a> {
    pub call: Call,
    pub function: &'a str,
    pub result: i32,
    /// Zero for a call that names no size, such as a context's creation.
    pub wanted: Bytes,
    /// What the GPU had free just afterwards, if the driver could be asked.
    pub free: Option<Bytes>,
    /// PyTorch will empty its cache and try again, and will say so itself if that fails too.
    pub is_retried: bool,
}

impl FailedCall<'_> {
    /// Whether the program itself was told that there is no memory.
    pub fn is_shortage(&self) -> bool {
        self.result == gputrace_format::OUT_OF_MEMORY && !self.is_retried
    }
}

impl<V: View> View for Option<V> {
    #[inline(always)]
    fn block_changed(&mut self, ledger: &Ledger, change: &Change) {
        if let Some(view) = self {
            let copy = *change;
            view.block_changed(ledger, &copy);
        }
    }

    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        if let Some(view) = self {
            view.notice(ledger, notice);
        }
    }
}
