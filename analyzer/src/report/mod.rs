//! The report: findings and figures in their final form. Renderers only lay it out.

mod baseline;
mod blind;
mod build;
mod cards;
pub mod diff;
pub mod engines;
mod finding;
mod fix;
mod growth;
mod headline;
mod holder;
pub mod kept_by;
mod leftovers;
mod listed;
mod llama;
mod merge;
mod missing;
mod model;
pub mod oom;
mod orphans;
pub mod places;
mod processes;
pub mod schedule;
pub mod snapshot;
pub mod symbols;
pub mod timeline;
mod wording;

pub use build::Builder;
pub use finding::*;
pub use growth::Growth;
pub use kept_by::{KeptBy, Why};
pub use listed::Sum;
pub use merge::RunPart;
pub use model::*;
pub use orphans::Orphan;
pub use places::Place;
pub use symbols::place;

pub const SIMULATED: &str = "This run used the simulated driver, not a GPU.";
