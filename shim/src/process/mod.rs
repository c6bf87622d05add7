//! This process: who it is, its log, and which other processes of the run live.

mod fork_detector;
pub mod lineage;
mod liveness_scan;
mod log;
mod recent_allocations;
pub mod settings;
mod state;
mod title;

use gputrace_format::procfs;
pub use liveness_scan::has_living_descendant;
pub use state::Process;
