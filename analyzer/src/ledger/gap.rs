//! What the trace does not show.

use gputrace_format::{Damage, Loss, Unseen};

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
    /// The plugin could not finish its search for what refers to this test's memory.
    Unsearched(String),
}
