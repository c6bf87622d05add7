//! What is known of inference engines: how each sizes its KV pool, and which settings work.

mod budget;
mod family;

pub use budget::Budget;
pub use family::Family;
