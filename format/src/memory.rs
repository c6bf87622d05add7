//! What the driver did with memory.
//!
//! The driver's many calls come down to blocks and counted references to them. A block lives until
//! its last reference, in any process, is gone.

use serde::{Deserialize, Serialize};

use crate::StackId;

/// A device as the process numbers it: a position in its [`Driver`](crate::Driver) record.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Ordinal(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Location {
    Device(Ordinal),
    /// Pinned host memory.
    Host,
    /// The driver would not say which device.
    Unknown,
}

/// The thread and stack of a call.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Origin {
    pub thread: u32,
    pub stack: StackId,
}

/// The name by which a process refers to a block. Each variant has its own numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Key {
    Pointer(u64),
    /// The program's own memory, pinned.
    Registered(u64),
    Array(u64),
    /// A VMM allocation or a multicast object.
    Handle(u64),
    /// An exported file descriptor.
    Descriptor(i32),
    External(u64),
    Endpoint(u32),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Kind {
    Plain,
    Pitched,
    Managed,
    Array,
    Async,
    Graph,
    Vmm,
    Pinned,
    /// Another API's memory, which costs the card nothing more.
    External,
    /// An object with no memory of its own that others are bound to.
    Multicast,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum PoolId {
    Handle(u64),
    /// The memory that a device keeps for graphs.
    Graphs(Ordinal),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Target {
    Handle(u64),
    /// Whatever is allocated or mapped there.
    Address(u64),
}

/// A range of a multicast object, an endpoint or a sparse array.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Binding {
    pub holder: Key,
    pub offset: u64,
    pub bytes: u64,
}

/// Why the driver may have taken memory whose size no call reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Overhead {
    Context,
    GreenContext,
    Code,
    Limit,
    Graph,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Memory {
    /// A new block with one reference. `context` is set if the block ends with that context.
    Allocate {
        key: Key,
        bytes: u64,
        kind: Kind,
        place: Location,
        context: Option<u64>,
        pool: Option<PoolId>,
        origin: Origin,
    },
    /// One reference less.
    Release {
        key: Key,
    },
    /// One more reference, under `handle`, to the block mapped at `address`.
    Retain {
        handle: u64,
        address: u64,
    },
    Map {
        address: u64,
        bytes: u64,
        handle: u64,
    },
    /// Ends every mapping that starts in the range.
    Unmap {
        address: u64,
        bytes: u64,
    },
    /// `token` now names the block in every process. A descriptor is a reference of its own.
    Export {
        target: Target,
        token: u64,
        descriptor: Option<i32>,
    },
    /// A reference to the block that `token` names, if the run has one.
    Import {
        key: Key,
        token: Option<u64>,
        context: Option<u64>,
        origin: Origin,
    },
    Bind {
        binding: Binding,
        target: Target,
    },
    /// Ends the bindings of that device's memory, or any device's, that start in the range.
    Unbind {
        binding: Binding,
        device: Option<Ordinal>,
    },
    /// What a pool has taken from its place, used or not. `None` once it is destroyed.
    Reserve {
        pool: PoolId,
        place: Location,
        bytes: Option<u64>,
    },
    /// A context became active.
    Context {
        handle: u64,
        device: Ordinal,
        primary: bool,
        origin: Origin,
    },
    ContextEnd {
        handle: u64,
    },
    PrimaryContextEnd {
        device: Ordinal,
    },
    Overhead {
        cause: Overhead,
        place: Location,
        origin: Origin,
    },
    /// What `cuMemGetInfo` told the program.
    Info {
        place: Location,
        free: u64,
        total: u64,
        origin: Origin,
    },
    /// A call that the driver refused. `bytes` is what it asked for, if anything.
    Failed {
        call: String,
        result: i32,
        bytes: u64,
        /// What the device had free just afterwards, if it ran out of memory and could be asked.
        free: Option<u64>,
        place: Location,
        origin: Origin,
    },
    /// A block that PyTorch's allocator handed out, from memory that it had taken from the driver.
    Tensor {
        address: u64,
        bytes: u64,
        device: Ordinal,
        origin: Origin,
    },
    TensorEnd {
        address: u64,
    },
    /// That many more tensors came and went, between the instants that matter.
    Folded {
        count: u64,
        device: Ordinal,
        origin: Origin,
    },
    /// Where the program is giving back 64 MiB or more. The thread's next record is that call's
    /// `Release` or `Unmap`, unless the call fails. A few such calls may lack this record.
    Freeing {
        origin: Origin,
    },
}

/// The `result` of a call that failed for want of memory.
pub const OUT_OF_MEMORY: i32 = 2;
