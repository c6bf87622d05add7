//! The records of a trace, their writer and their reader. No policy lives here.
//!
//! `docs/reference/log-format.md` describes the bytes. Records are encoded by position, so a
//! released version may only gain variants at the end of an enum; any other change raises
//! [`VERSION`].

#[cfg(test)]
mod arbitrary;
mod bookmark;
pub mod caps;
mod census;
mod clock;
pub mod collector_link;
mod copy;
mod counters;
mod encoding;
mod file;
pub mod fork_holders;
mod layout;
mod log_files;
mod mapping;
mod memory;
mod observation;
pub mod past;
mod process;
pub mod procfs;
mod reader;
mod record;
mod routine;
pub mod run_directory;
mod slots;
mod stack;
mod tensors;
mod writer;

pub use bookmark::Bookmark;
pub use census::{Census, ForkHolder, Living};
pub use clock::Time;
pub use copy::{copy_log, copy_part};
pub use counters::Counters;
pub use layout::VERSION;
pub use log_files::LogFiles;
pub use memory::{
    Binding, Key, Kind, Location, Memory, OUT_OF_MEMORY, Ordinal, Origin, Overhead, PoolId, Target,
};
pub use observation::{Card, CardSample, Holder, Loss, Observation, Relation};
pub use process::{Ancestor, Domain, ProcessKey, Start};
pub use reader::{Damage, Ending, OpenError, Reader};
pub use record::{Boundary, Device, Driver, KvCall, Phase, Record, Unseen};
pub use routine::Routine;
pub use stack::{CodeId, Frame, ModuleId, StackId};
pub use tensors::{Compactor, TensorEvent};
pub use writer::{Pending, Writer};
