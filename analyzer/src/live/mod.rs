//! The machine as it is now: who holds memory, and ending those that a run has left.

mod growth;
pub mod leftovers;
pub mod reap;
mod survey;
mod view;
pub mod visible;
mod watcher;

pub use survey::SITES;
pub use view::{CardRow, ProcessRow, Role, Share, SiteRow, View};
pub use watcher::Watcher;
