//! Stacks: native and Python frames, interleaved and interned.

mod bounds;
mod capture;
mod known;
mod known_lines;
mod python;
mod seen;
mod snapshot;
mod unwind;
mod workspace;

pub use bounds::Bounds;
pub use capture::{capture, capture_python};
pub use python::PythonFrame;
pub use snapshot::Snapshot;
pub use workspace::{Lease, Shared};
