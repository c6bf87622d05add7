//! What is known of inference engines: how each sizes its KV pool, and which settings work.
//! `docs/budget.md` has the formulas, and the releases that they were checked against.

mod advice;
mod budget;
mod family;
mod formula;
mod instance;
mod plan;
mod profile;
mod refusal;
mod table;
#[cfg(test)]
mod tests;

pub use budget::{Budget, Source};
pub use family::{Family, Fraction, complaint_in};
pub use formula::{CONTEXT, Figures};
pub use instance::{Instance, find};
pub use plan::budgets;
pub use refusal::{Evidence, Refusal, refusals};
pub use table::{Part, Rule};
