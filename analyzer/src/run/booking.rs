//! What a scheduled worker writes into its log, so that a report can show the schedule.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::Bytes;

/// A worker's place among the workers and cards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Seat {
    /// From 0. A worker that replaces another has the same number.
    pub worker: usize,
    pub workers: usize,
    /// The visible cards' UUIDs. The worker's `cuda:0` is the one at `home`, and the rest follow it.
    pub cards: Vec<String>,
    pub home: usize,
}

/// What was set aside for the worker's next test. Each list is in the worker's order of cards.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Booking {
    pub test: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub booked: Vec<Bytes>,
    /// The cards that the test has to itself.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub alone_on: Vec<usize>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub why: Option<Why>,
    /// The plan's time for the test, and its figures for the test with its fixtures.
    pub planned: Option<(f64, Vec<Bytes>)>,
}

/// Why a test does not simply share a card by its entry.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
#[schemars(inline)]
pub enum Why {
    /// The plan does not know it.
    Unknown,
    /// It sizes itself from the free memory.
    SizesItself,
    /// The plan has it on more cards than are visible.
    TooFewCards,
    /// The cards' memory cannot be read.
    UnknownCards,
    /// It ran out of memory beside others, and runs again.
    Starved,
    /// A tenant or a leak has left no card with room for it, so it takes what there is.
    NoRoom,
    /// It fits no card, and fails without running.
    TooLarge,
}
