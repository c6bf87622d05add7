//! The report: findings and figures in their final form. Renderers only lay it out.

mod build;
mod cards;
pub mod diff;
pub mod engines;
mod finding;
mod merge;
mod missing;
mod model;
pub mod oom;
mod orphans;
mod processes;
pub mod symbols;
pub mod timeline;
mod wording;

pub use build::Builder;
pub use finding::*;
pub use merge::RunPart;
pub use model::*;
pub use orphans::Orphan;

pub const SIMULATED: &str = "This run used the simulated driver, not a GPU.";
