//! This machine: its GPUs through NVML, and its processes through pidfds and `/proc`.

mod cards;
mod ends;
mod handle;
pub mod nvml;
mod relations;
mod uuid;

pub use cards::Cards;
pub use ends::Ends;
pub use handle::{Handle, key_of};
pub use relations::{Members, Relations};
pub use uuid::uuid_text;
