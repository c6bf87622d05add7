//! Everything that a log can say.

use serde::{Deserialize, Serialize};

use crate::{Census, CodeId, Frame, Memory, ModuleId, Observation, Origin, StackId, Start};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Record {
    Start(Box<Start>),
    /// The kernel's name for the process and its command line, at the start and after a change.
    Title {
        name: String,
        arguments: Vec<String>,
    },
    Driver(Box<Driver>),
    /// The process runs CPython, whose own native frames are in `module`.
    Python {
        version: String,
        readable: bool,
        module: ModuleId,
    },
    Module {
        id: ModuleId,
        path: String,
        build_id: Vec<u8>,
    },
    Code {
        id: CodeId,
        file: String,
        function: String,
    },
    /// Innermost frame first.
    Stack {
        id: StackId,
        frames: Vec<Frame>,
    },
    Memory(Memory),
    Boundary(Boundary),
    Census(Census),
    /// The process is about to replace itself, unless [`Record::ExecFailed`] follows.
    Exec,
    ExecFailed,
    /// The process began an orderly exit. Later exit handlers may still add records.
    Exit,
    Unseen(Unseen),
    /// What the plugin, the Python API or `gputrace mark` had to say, as JSON.
    Mark(String),
    /// Only in a collector's log.
    Observation(Observation),
    /// The code in which PyTorch keeps cuBLAS's workspaces, in the addresses of the ELF file.
    WorkspaceCode {
        module: ModuleId,
        start: u64,
        end: u64,
    },
    /// A call on a llama.cpp context, and the tokens in its KV cache after that.
    KvCache {
        context: u64,
        held: u64,
        capacity: u64,
        call: KvCall,
    },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Driver {
    pub version: u32,
    pub simulated: bool,
    /// `CUDA_VISIBLE_DEVICES`.
    pub visible_devices: Option<String>,
    /// By ordinal.
    pub devices: Vec<Device>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Device {
    pub uuid: [u8; 16],
    pub name: String,
    pub pci_bus_id: String,
    pub total_bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Phase {
    Setup,
    Call,
    Teardown,
}

/// A step of a test runner. A setup opens a test, and closes the one before it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Boundary {
    Setup {
        test: String,
    },
    Call,
    /// `failed` says that the call raised, where that could be seen.
    Teardown {
        failed: bool,
    },
    TestEnd,
    SessionEnd,
    /// A runner started this process for one test, which lasts as long as the process.
    Process {
        test: String,
    },
}

/// Something that the process could do from here on without its being recorded.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Unseen {
    /// It looked up a version of a call whose signature is unknown.
    NewerSignature { call: String },
    /// It looked up more distinct functions for one call than can be wrapped.
    TooManyRoutes { call: String },
    /// It made an array in a format whose size is unknown.
    ArrayFormat { format: u32 },
    /// Our sum of its tensors' bytes differed from PyTorch's, so no more are recorded.
    TensorTotals { ours: i64, theirs: i64 },
    /// Its tensors have filled their share of the log, so no more are recorded.
    TensorVolume,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum KvCall {
    Fitted,
    /// There was no slot for a batch of that many tokens.
    Refused {
        batch: Option<u32>,
        origin: Origin,
    },
    Freed,
}
