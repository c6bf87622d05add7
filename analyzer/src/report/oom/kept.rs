//! The causes in which the program has kept memory that it no longer needs.

use crate::report::{Builder, kept_by};
use crate::rules::oom::{Cause, Diagnosis};
use crate::run::How;
use crate::views::holders::Hold;

const NAMED: usize = 2;

/// What the search of the heap found behind the cause. A growth's own finding names its holder.
fn holds(oom: &Diagnosis) -> impl Iterator<Item = &Hold> {
    oom.holds.iter().filter(|hold| match oom.cause {
        Cause::Garbage => hold.how == How::Garbage,
        Cause::Traceback => hold.how == How::Traceback,
        _ => false,
    })
}

pub(in crate::report) fn held_by(oom: &Diagnosis) -> Vec<String> {
    holds(oom).take(NAMED).map(kept_by::line).collect()
}

pub(super) fn cause(builder: &Builder, oom: &Diagnosis) -> String {
    let (bytes, largest) = (oom.culprit_bytes, oom.tally.culprits().next());
    let from = largest.and_then(|share| share.stack).map(|it| builder.line_and_caller(it));
    let what = match from {
        Some(line) if largest.is_some_and(|share| share.bytes == bytes) => {
            format!("{bytes} from {line}")
        }
        Some(line) => format!("{bytes}, the largest part from {line},"),
        None => bytes.to_string(),
    };
    match oom.cause {
        Cause::Growth => format!("The cause is growth: {what} had piled up."),
        Cause::Garbage => format!(
            "The cause is uncollected garbage: {what} was in reference cycles that Python had yet to collect."
        ),
        _ if holds(oom).next().is_some() => {
            format!(
                "The cause is a stored traceback: {what} was still in an earlier exception's frames."
            )
        }
        _ => format!(
            "The cause is most likely a stored traceback: {what} was left by a call that had run out of memory before."
        ),
    }
}

/// A notebook or a prompt keeps its last exception. So does a script as it dies, and there the
/// earlier one is only the context of a retry within `except`.
fn is_in_session(hold: &Hold) -> bool {
    hold.path.starts_with("sys.last_") && !hold.path.contains(".__context__")
}

pub(super) fn fix(oom: &Diagnosis) -> &'static str {
    match oom.cause {
        Cause::Growth => "mend that growth; a larger GPU would only fill later",
        Cause::Garbage => "break the cycle, as with a weakref, or call gc.collect() between steps",
        _ if holds(oom).any(is_in_session) => {
            "run traceback.clear_frames(sys.last_traceback) and gc.collect(), or restart the kernel"
        }
        _ => {
            "try again only after the `except` block, and keep the exception's text, not the exception"
        }
    }
}
