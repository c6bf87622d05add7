//! Whether the next run has somewhere to go.

use std::path::{PathBuf, absolute};

use anyhow::{Context, Result};
use gputrace_format::run_directory::{DEFAULT_PARENT, DIRECTORY_VARIABLE};
use tempfile::{Builder, TempDir};

use super::check::Check;
use crate::units::Bytes;

/// What a long run may take, and what even a short one needs.
const AMPLE: Bytes = Bytes::GIB;
const LEAST: Bytes = Bytes(16 << 20);

/// Also gives a folder for the doctor's own trace: where runs go, if it can be there, since logs are
/// mapped files and not every file system allows those.
pub fn check() -> Result<(Check, TempDir)> {
    let named = std::env::var_os(DIRECTORY_VARIABLE).filter(|named| !named.is_empty());
    let runs = absolute(named.map_or(DEFAULT_PARENT.into(), PathBuf::from))?;
    let existing = runs.ancestors().find(|path| path.exists()).unwrap_or(&runs);
    let made = Builder::new().prefix(".gputrace-doctor-").tempdir_in(existing);
    let free =
        rustix::fs::statvfs(existing).map(|it| Bytes(it.f_bavail.saturating_mul(it.f_frsize)));
    let shown = runs.display();
    let make_room = format!("make room, or set {DIRECTORY_VARIABLE} to a folder on a larger disk");
    let check = |message| Check::new("disk", message);
    let problem = match (made, free) {
        (Err(cause), _) => check(format!("cannot write to {shown}: {}", cause.kind()))
            .problem(format!("set {DIRECTORY_VARIABLE} to a writable folder")),
        (_, Ok(free)) if free < LEAST => {
            check(format!("only {free} is free for {shown}")).problem(make_room)
        }
        (Ok(scratch), Ok(free)) if free < AMPLE => {
            let message = format!("{free} is free for {shown}, and a long run can take {AMPLE}");
            return Ok((check(message).warning(make_room), scratch));
        }
        (Ok(scratch), free) => {
            let free = free.map_or("an unknown amount".into(), |free| free.to_string());
            return Ok((check(format!("{free} is free for {shown}")), scratch));
        }
    };
    let nowhere =
        || format!("cannot write to {shown}, nor to TMPDIR; set one to a writable folder");
    Ok((problem, tempfile::tempdir().with_context(nowhere)?))
}
