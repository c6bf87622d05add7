//! The records of a trace, their writer and their reader. No policy lives here.
//!
//! `docs/format.md` describes the bytes. Records are encoded by position, so a released version
//! may only gain variants at the end of an enum; any other change raises [`VERSION`].

pub mod caps;
mod census;
mod clock;
mod copy;
mod counters;
pub mod heirs;
mod layout;
mod mapping;
mod memory;
mod observation;
mod process;
pub mod procfs;
mod reader;
mod record;
pub mod run_directory;
mod slots;
mod stack;
mod tensors;
mod writer;

pub use census::{Census, Heir, Living};
pub use clock::Time;
pub use copy::copy_log;
pub use layout::VERSION;
pub use memory::{
    Binding, Key, Kind, Memory, OUT_OF_MEMORY, Ordinal, Origin, Overhead, Place, PoolId, Target,
};
pub use observation::{Card, CardSample, Holder, Loss, Observation, Relation};
pub use process::{Ancestor, Domain, ProcessKey, Start};
pub use reader::{Damage, Ending, OpenError, Reader};
pub use record::{Boundary, Device, Driver, KvCall, Phase, Record, Unseen};
pub use stack::{CodeId, Frame, ModuleId, StackId};
pub use tensors::TensorEvent;
pub use writer::{Pending, Writer};
