//! The driver's calls: which are hooked, how programs get the hooks, and what each call means.

mod array_size;
mod arrays;
mod call;
mod contexts;
pub mod descriptors;
mod graphs;
mod hook;
mod large_blocks;
mod linear;
mod lookup;
mod pools;
mod queries;
mod sharing;
mod table;
mod types;
mod vmm;

use std::sync::atomic::{AtomicBool, Ordering};

pub use hook::Hook;
pub use lookup::{by_symbol, newer_than_known, report_unknown};
pub use queries::Queries;

/// The little that a process must remember to describe later calls.
#[derive(Default)]
pub struct State {
    driver_recorded: AtomicBool,
    pools: pools::Watched,
    graphs: graphs::Known,
    green_contexts: contexts::Green,
    descriptors: descriptors::Exported,
    large_blocks: large_blocks::LargeBlocks,
}

impl State {
    /// Whether this process has made a call on an initialized driver.
    pub fn has_driver(&self) -> bool {
        self.driver_recorded.load(Ordering::Acquire)
    }
}
