//! Each card's memory over time, in a bounded number of points.

use super::{Facts, Ledger};

#[derive(Default)]
pub struct Timeline {}

impl Ledger {
    /// Call once a block is counted in or out of its card's totals.
    pub(super) fn count_in_timeline(&mut self, _facts: &Facts, _adding: bool) {}
}
