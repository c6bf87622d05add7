//! Tensor events, which are too many to log one by one.
//!
//! They go into a ring of cells within the log, so a kill loses none. Before a stretch of the ring
//! is written over, it is folded into batches: its events, less the tensors that came and went
//! between the instants that matter. A reader takes the batches and then the ring, and merges them
//! with the log's records by time.

mod batch;
mod cell;
mod compact;
mod fold;
mod ring;
mod stream;

pub use cell::TensorEvent;
pub use compact::Compactor;
pub(crate) use ring::Ring;
pub(crate) use stream::Stream;

/// The ring's parts are appended to the log as they are first needed.
const PART_CELLS: u64 = 1024;
const PARTS: usize = 128;
const CELLS: u64 = PART_CELLS * PARTS as u64;

/// Which part holds the event of that number, and where among that part's cells.
fn locate(number: u64) -> (usize, usize) {
    ((number % CELLS / PART_CELLS) as usize, (number % PART_CELLS) as usize * cell::BYTES)
}
