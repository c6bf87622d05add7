//! A run's folder: finding it, and reading its logs as one stream of records in the order of time.

mod booking;
mod locate;
mod logs;
mod marks;
mod nodes;
mod prune;
mod retention;
pub mod secrets;
mod stored;

use gputrace_format::past::{Call, Skipped};
use gputrace_format::{Domain, Ending, Origin, ProcessKey, Record, Routine, Time};

pub use booking::{Booking, Seat, Why};
pub use locate::{ensure_run, has_logs, latest};
#[cfg(test)]
pub use logs::replay;
pub use logs::{Logs, PartsLock};
pub use marks::{How, Mark, Occasion, Speaker, Sweep};
pub use nodes::Nodes;
pub use prune::prune;
pub use retention::Retention;
pub use stored::{
    PAGE, PLUGIN_SUMMARY, RUN_SETTINGS, SIMULATOR_STATE, is_settings, make_folder, settings_of,
    store,
};

/// A process across its execs.
pub type Identity = (Domain, ProcessKey);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LogId(pub usize);

pub enum Event<'a> {
    /// Records of one log, with no other log's between them.
    Records(LogId, &'a [(Time, Record)]),
    /// The same, for a stretch of the commonest records.
    Routine(LogId, &'a [(Time, Routine)]),
    /// The log will have no more records.
    End(LogId, Ending),
    /// A file of the run gave no record. The text says why.
    Unreadable(String),
    Compacted(Time, Compacted),
}

/// What a run's compacted past tells, beside the records that it has kept.
pub enum Compacted {
    Begin,
    /// All that was held at this instant has been kept.
    Exact,
    /// What was left out of that log since its last record.
    Skipped(LogId, Skipped),
    /// How many such calls of that log were left out in all.
    Omitted(LogId, Call, Origin, u64),
    /// From here on the logs have every record.
    End,
}
