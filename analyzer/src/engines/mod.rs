//! What is known of inference engines: how each sizes its KV pool, and which settings work.
//! `docs/reference/engine-formulas.md` has the formulas, and the releases that they were checked
//! against.

mod advice;
mod budget;
mod estimate;
mod family;
mod formula;
mod instance;
mod parts;
mod pattern;
mod plan;
mod profile;
mod refusal;
mod replay;
mod stage;
mod table;
#[cfg(test)]
mod tests;

pub use budget::{Budget, Source};
pub use family::{Family, Fraction, complaint_in};
pub use formula::{CONTEXT, Cache, Figures, Outcome};
pub use instance::{Instance, find, maker_of};
pub use parts::Part;
pub use plan::budgets;
pub use refusal::{Evidence, Ground, Refusal, Rise};
pub use table::{PartTable, Rule};
