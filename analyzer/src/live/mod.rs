//! The machine as it is now: who holds memory, and ending those that a run has left.

pub mod cards;
pub mod leftovers;
pub mod reap;
mod survey;
mod view;
mod watcher;

pub use view::{CardRow, ProcessRow, Role, SiteRow, View};
pub use watcher::Watcher;
