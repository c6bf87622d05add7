//! What the trace does not show.

use std::time::Duration;

use gputrace_format::{Damage, Loss, Unseen};

use super::{Ledger, ProcessId};

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Gap {
    /// What is wrong with a file, as a sentence.
    Unreadable(String),
    /// The process stopped recording, and missed this many records.
    Dropped(u64),
    Damaged(Damage),
    Unseen(Unseen),
    /// A mark that this version cannot read.
    Mark,
    Lost(Loss),
    /// The collector did not run for that long.
    Lapse(Duration),
}

impl Ledger {
    pub(super) fn note_gap(&mut self, process: ProcessId, gap: Gap) {
        let entry = (Some(process), gap);
        if !self.gaps.iter().rev().take(64).any(|known| *known == entry) {
            self.gaps.push(entry);
        }
    }
}
