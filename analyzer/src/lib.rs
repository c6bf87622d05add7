//! The analyzer. Data moves one way: `run` reads records, `ledger` keeps the books, `rules` judges,
//! `report` puts it in words and `render` lays it out. `collector` does the same while a run goes on.

mod collector;
pub mod commands;
mod engines;
mod export;
#[cfg(test)]
mod fuzz;
mod handle;
mod ledger;
mod libraries;
mod live;
mod pack;
mod render;
mod report;
mod rules;
mod run;
mod settings;
mod simulate;
mod units;
