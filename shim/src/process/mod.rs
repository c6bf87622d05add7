//! This process: who it is, its log, and which other processes of the run live.

mod census;
pub mod lineage;
mod log;
pub mod settings;
mod state;
mod title;
mod unforked;
mod young;

pub use census::has_living_descendant;
use gputrace_format::procfs;
pub use state::Process;
