//! The analyzer. Data moves one way: `run` reads records, `ledger` keeps the books and feeds `views`,
//! `rules` judges, `report` puts that in words and `render` lays it out. `collector` does the same
//! while a run goes on. `layers.rs` has the order in full.

mod analysis;
mod collector;
pub mod commands;
mod compaction;
mod engines;
mod export;
#[cfg(test)]
mod fuzz;
mod host;
#[cfg(test)]
mod layers;
mod ledger;
mod libraries;
mod live;
mod pack;
mod render;
mod report;
mod rules;
mod run;
#[cfg(test)]
mod scenario;
mod schedule;
mod settings;
mod simulate;
mod text;
mod units;
mod views;

/// For `examples/month.rs`, which follows a run as a collector does.
#[doc(hidden)]
pub use {analysis::Analysis, compaction::Upkeep, run::Logs};
