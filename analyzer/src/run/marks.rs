//! What the plugin, the Python API and `gputrace mark` write into a log. See
//! `docs/reference/log-format.md`.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Booking, Seat};
use crate::units::Bytes;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(tag = "mark", rename_all = "snake_case")]
pub enum Mark {
    /// The plugin is present in this process.
    Session {
        settings: Option<String>,
        gated: bool,
        isolated: bool,
    },
    SessionEnd,
    /// This process begins a suite, and will mark the suite's or the session's end.
    SuiteStart,
    /// This process runs a part of an ancestor's suite.
    SuitePart,
    /// The suite's last test has run. The session may go on, while plugins clean up.
    SuiteEnd,
    /// A fixture's code starts to run. `key` names a wide one until its end.
    Enter {
        name: String,
        scope: String,
        key: Option<String>,
    },
    Leave,
    FixtureEnd {
        key: String,
    },
    /// An exception has failed the open test.
    Failed,
    /// An exception has ended a phase of the open test without failing it: a skip or an xfail.
    Raised,
    /// The open test has failed with this engine's words for a refusal to start.
    Refused {
        engine: String,
        fraction: Option<f64>,
        needed: Option<Bytes>,
    },
    /// Without `bytes`, any leak is allowed.
    Allow {
        bytes: Option<Bytes>,
    },
    Limit {
        bytes: Bytes,
    },
    Sweep {
        cause: Option<Sweep>,
    },
    /// The fixture's value refers to these addresses and pids.
    Keep {
        key: String,
        numbers: HashSet<u64>,
    },
    /// The frames of the test's exception refer to these addresses.
    Traceback {
        addresses: HashSet<u64>,
    },
    /// The search for the two marks above was cut short before it reached these addresses and pids.
    Unsearched {
        numbers: HashSet<u64>,
    },
    /// The blocks that were just judged at these addresses are held as `text` says.
    Explain {
        addresses: HashSet<u64>,
        text: String,
    },
    /// Memory that is allocated through a file with this in its path is an opaque pool's.
    Pool {
        name: String,
        path: String,
    },
    /// That much of an opaque pool is in use, by its own count.
    Count {
        pool: String,
        device: u32,
        bytes: Bytes,
    },
    /// From the library: the frees that follow are within a collection of Python's garbage, or not.
    Collecting {
        is_on: bool,
    },
    /// From the library: where PyTorch makes cuDNN's dropout state, in the addresses of the ELF file.
    DropoutCode {
        module: u64,
        start: u64,
        end: u64,
    },
    /// The open test has not asked for these open fixtures.
    Unused {
        fixtures: Vec<String>,
    },
    /// A marker has skipped this test, so it never began.
    Skipped {
        test: String,
    },
    /// This process is a worker of a schedule.
    Seat(Seat),
    Booking(Booking),
    /// From the library: `id` names the stack `backward`, within the backward step of an operation
    /// whose stack was `forward`.
    GradientStack {
        id: u64,
        backward: u64,
        forward: u64,
    },
    /// From the library: the program makes a `torch.cuda.MemPool` at that address, or destroys it.
    PrivatePool {
        pool: u64,
        stack: u64,
    },
    PrivatePoolEnd {
        pool: u64,
    },
    /// From the library, when the plugin asks: that stack has started a program with that pid.
    Launch {
        child: u32,
        stack: u64,
    },
    /// From the library: the process is exiting with a code other than 0.
    Exit {
        code: i32,
    },
    /// From the library: the interpreter is about to shut down, because of that uncaught exception.
    Shutdown {
        exception: Option<String>,
    },
    /// The Python expression `path`, which stands for that many objects, keeps these blocks.
    Held {
        how: How,
        path: String,
        objects: u64,
        addresses: HashSet<u64>,
    },
    /// Ends the `Held` marks of one search.
    Searched {
        occasion: Occasion,
        is_complete: bool,
    },
    /// From the library: the package that searches could not be imported.
    Unsearchable,
    /// Code that was compiled as that file is a notebook's cell, and has these lines.
    Cell {
        file: String,
        number: u32,
        lines: Vec<(u32, String)>,
    },
    /// The gate judges the open test now.
    Judge,
    /// Opens a test, or a section if one is open and `speaker` is the process itself.
    Begin {
        name: String,
        speaker: Speaker,
        checked: bool,
    },
    /// A section that `raised` is not checked: its test answers for it.
    End {
        speaker: Speaker,
        raised: bool,
    },
}

/// The way in which Python keeps a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(inline)]
pub enum How {
    Variable,
    // An autograd graph has saved it.
    Graph,
    Parameter,
    // It is in a `deque` or an `lru_cache` that has a limit.
    Bounded,
    // Only a stored traceback leads to it.
    Traceback,
    // Only reference cycles that nothing else refers to lead to it.
    Garbage,
    Unreferenced,
}

/// Why a process searches its heap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Occasion {
    /// PyTorch has refused an allocation.
    Refusal,
    Exit,
    /// `gputrace why` asks.
    Request,
}

/// What the gate lets go of before it judges.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Sweep {
    Garbage,
    Traceback,
}

/// Whose test a mark opens or closes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Speaker {
    Process,
    /// The shell that ran `gputrace mark`.
    Parent,
    /// The process, for the rest of its life.
    Lifetime,
}

impl Mark {
    /// Whether it comes from a test runner or `gputrace mark`, and not from any program's use of the API.
    pub fn is_runners(&self) -> bool {
        match self {
            Self::Session { .. } | Self::SuiteStart | Self::SuitePart => true,
            Self::Begin { speaker, .. } | Self::End { speaker, .. } => *speaker != Speaker::Process,
            _ => false,
        }
    }

    /// Whether it only gives something a name, so that what is held at its time does not matter.
    pub fn is_definition(&self) -> bool {
        matches!(self, Self::Pool { .. } | Self::DropoutCode { .. } | Self::GradientStack { .. })
    }
}
