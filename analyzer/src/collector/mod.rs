//! The process that watches a run from outside: it tails the logs, sees processes end, samples NVML
//! and answers the plugin.
//!
//! It judges only by what is in the logs, its own included, so a later report agrees with it.

mod answers;
pub mod client;
mod ended_logs;
mod occupancy;
mod own_log;
mod sampler;
mod server;
mod shutdown_wait;
mod socket;

pub use answers::Request;
pub use occupancy::Occupancy;
pub use own_log::record_losses;
pub use server::serve;
pub use socket::{Claim, is_owners};
