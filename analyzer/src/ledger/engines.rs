//! What each engine's memory is for, over its life.

use super::{Facts, Ledger};

#[derive(Default)]
pub struct Engines {}

impl Ledger {
    /// Call once a block is counted in or out of its card's totals.
    pub(super) fn count_in_engine(&mut self, _facts: &Facts, _adding: bool) {}
}
