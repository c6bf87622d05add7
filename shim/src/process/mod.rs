//! This process: who it is, its log, and which other processes of the run live.

mod census;
pub mod lineage;
mod log;
mod procfs;
pub mod settings;
mod state;
mod title;

pub use state::Process;
