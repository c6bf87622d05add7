//! A process's blocks, one by one, as it last held them.

use super::{Ledger, ProcessId};

#[derive(Default)]
pub struct Snapshots {}

impl Ledger {
    pub(super) fn count_in_snapshot(&mut self, _: &super::Facts, _: bool) {}

    /// Call as a program ends, while it still holds its memory.
    pub(super) fn note_snapshot(&mut self, _process: ProcessId) {}
}
