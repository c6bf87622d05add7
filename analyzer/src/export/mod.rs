//! A run in the formats of tools that people already have. See `docs/reference/exports.md`.

pub mod folded;
pub mod parquet;
pub mod perfetto;
pub mod pprof;
pub mod pytorch;
mod samples;

pub use samples::Measure;

use crate::units::Bytes;

/// For the formats whose numbers have a sign.
fn signed(bytes: Bytes) -> i64 {
    bytes.0.try_into().unwrap_or(i64::MAX)
}
