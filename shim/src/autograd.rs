//! Ties a gradient to the line whose forward operation it belongs to.
//!
//! PyTorch runs a card's backward pass on a thread of its own, which has no Python frames. So we note
//! the Python stack as each node of the graph is attached to its output, and look that up as the engine
//! runs the node. A node's address is only ever a key: nothing of the node is read.

use std::cell::Cell;
use std::hash::BuildHasher;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use foldhash::quality::FixedState;
use gputrace_format::{Record, StackId, Time};

use crate::cancellation;
use crate::loader::Next;
use crate::process::{Process, settings};
use crate::recorder::{Inside, observe};

/// A node that is pushed out by another loses only its line.
const SLOTS: usize = 1 << 15;
const WAYS: usize = 4;

static ATTACH: Next =
    Next::new(c"_ZN5torch8autograd4impl17set_gradient_edgeERKN2at6TensorENS0_4EdgeE");
static EVALUATE: Next = Next::new(
    c"_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE",
);

export_preceded!(attach = "_ZN5torch8autograd4impl17set_gradient_edgeERKN2at6TensorENS0_4EdgeE" => before_attach);
export_preceded!(evaluate = "_ZN5torch8autograd6Engine17evaluate_functionERSt10shared_ptrINS0_9GraphTaskEEPNS0_4NodeERNS0_11InputBufferERKS2_INS0_10ReadyQueueEE" => before_evaluate);

thread_local! {
    /// Whether this is one of the engine's own threads, once it has run a node.
    static IS_ENGINES: Cell<Option<bool>> = const { Cell::new(None) };
    /// The forward stack of the node that such a thread is running.
    static FORWARD: Cell<Option<StackId>> = const { Cell::new(None) };
}

/// Made at the first node.
#[derive(Default)]
pub struct State(OnceLock<Nodes>);

/// The forward stacks of the nodes that have yet to run.
struct Nodes(Box<[Slot]>);

/// `check` is the node's address xor the stack, so halves from two racing threads match no node.
#[derive(Default)]
struct Slot {
    check: AtomicU64,
    stack: AtomicU64,
}

impl Slot {
    fn read(&self) -> (u64, StackId) {
        let stack = self.stack.load(Relaxed);
        (self.check.load(Relaxed) ^ stack, StackId(stack))
    }

    fn write(&self, node: u64, StackId(stack): StackId) {
        self.stack.store(stack, Relaxed);
        self.check.store(node ^ stack, Relaxed);
    }
}

impl Nodes {
    fn ways(&self, node: u64) -> &[Slot] {
        let hash = FixedState::default().hash_one(node) as usize;
        &self.0[hash % (SLOTS / WAYS) * WAYS..][..WAYS]
    }

    fn insert(&self, node: u64, stack: StackId) {
        let ways = self.ways(node);
        let holding = |node| ways.iter().find(|slot| slot.read().0 == node);
        let slot = holding(node).or_else(|| holding(0));
        slot.unwrap_or(&ways[stack.0 as usize % WAYS]).write(node, stack);
    }

    /// The entry goes, since another node may be given the address.
    fn take(&self, node: u64) -> Option<StackId> {
        self.ways(node).iter().find_map(|slot| {
            let (_, stack) = Some(slot.read()).filter(|(known, _)| *known == node)?;
            slot.write(0, StackId(0));
            Some(stack)
        })
    }
}

extern "C" fn before_attach(_tensor: usize, edge: *const u64) -> usize {
    if Process::running().is_some_and(|process| process.cuda.has_driver())
        && settings::get().tensor_limit != 0
        // SAFETY: an `Edge` has a destructor, so it is passed by address. It begins with the pointer
        // to its node.
        && let Some(node @ 1..) = unsafe { edge.as_ref() }.copied()
        && let Some(inside) = Inside::enter()
    {
        observe(&inside, |recorder| {
            let stack = recorder.python_stack()?;
            let make = || Nodes(std::iter::repeat_with(Slot::default).take(SLOTS).collect());
            recorder.process.autograd.0.get_or_init(make).insert(node, stack);
            Some(())
        });
    }
    ATTACH.permanent()
}

extern "C" fn before_evaluate(_engine: usize, _task: usize, node: u64) -> usize {
    if let Some(nodes) = Process::running().and_then(|process| process.autograd.0.get()) {
        let forward = nodes.take(node);
        // The thread that called `backward` runs the CPU's nodes, and then goes on to other work.
        if IS_ENGINES.get().is_none() {
            let has_no_frames = |inside| observe(&inside, |it| it.python_frames().is_empty());
            IS_ENGINES.set(Inside::enter().and_then(has_no_frames));
        }
        FORWARD.set(forward.filter(|_| IS_ENGINES.get() == Some(true)));
    }
    EVALUATE.permanent()
}

/// Within a node whose forward stack is known, an id that stands for both stacks. Otherwise `stack`.
#[inline]
pub fn with_forward_stack(process: &Process, stack: StackId) -> StackId {
    let forward = process.autograd.0.get().and_then(|_| FORWARD.get());
    forward.map_or(stack, |forward| pair(process, stack, forward))
}

#[inline(never)]
fn pair(process: &Process, StackId(backward): StackId, StackId(forward): StackId) -> StackId {
    let id = FixedState::default().hash_one((backward, forward));
    process.stacks.seen.once(id, || {
        let _cancellation = cancellation::Postponed::now();
        let fields = format!(r#""id":{id},"backward":{backward},"forward":{forward}"#);
        let mark = Record::Mark(format!(r#"{{"mark":"gradient_stack",{fields}}}"#));
        process.writer().inspect(|writer| writer.append_aside(Time::now(), &mark));
    });
    StackId(id)
}
