//! The objects that the dynamic loader has mapped, read without disturbing it.

pub mod changes;
mod elf;
pub mod fork_gate;
mod next;
mod walk;

pub use elf::Object;
pub use next::{Next, is_ours};
pub use walk::{Generation, generation, visit};
