//! The report: findings and figures in their final form. Renderers only lay it out.

mod build;
mod cards;
mod model;
mod processes;
mod symbols;
mod wording;

pub use build::Builder;
pub use model::*;
