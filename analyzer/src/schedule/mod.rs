//! Which test runs when, on which worker, so that a suite shares its cards and never overfills one.
//!
//! Nothing here starts a process or reads a clock. `gputrace plan` drives the [`Scheduler`] with the
//! plan's times, and the pytest plugin drives it with real ones.

mod file;
mod forecast;
mod groups;
mod job;
mod outlook;
mod per_card;
mod plan;
mod policy;
mod shard;
mod suite;
#[cfg(test)]
mod tests;

pub use forecast::tuned;
use forecast::{Forecast, forecast, forecast_best};
pub use outlook::{Need, Outlook};
pub use per_card::PerCard;
pub use plan::{Entry, Plan, Scope, WorkerCosts};
use policy::Emphasis;
pub use policy::{Order, Run, Scheduler};
pub use shard::shards;
pub use suite::Suite;
