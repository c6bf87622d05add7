//! The process that watches a run from outside: it tails the logs, sees processes end, samples NVML
//! and answers the plugin.
//!
//! It judges only by what is in the logs, its own included, so a later report agrees with it.

mod aftermath;
mod answers;
pub mod client;
mod ends;
pub mod nvml;
mod own_log;
mod relations;
mod sampler;
mod server;
mod socket;

pub use answers::Request;
pub use ends::Ends;
pub use own_log::record_losses;
pub use relations::{Members, Relations};
pub use server::serve;
