//! A run in one file, with all that its report needs of the machine.
//! See `docs/reference/packed-runs.md`.
//!
//! The file is a header, which zstd skips as a frame of its own, and then a tar archive in one zstd
//! frame with a checksum. Every release reads every earlier [`VERSION`].

mod read;
mod source;
#[cfg(test)]
mod tests;
mod write;

use std::fs::File;
use std::io::Read;
use std::path::Path;

use anyhow::{Result, anyhow};
use gputrace_format::run_directory::{
    LOG_EXTENSION, LogName, PAST_EXTENSION, UNFINISHED_EXTENSION, part_of,
};
use gputrace_format::{Card, Time};
use serde::{Deserialize, Serialize};

use crate::report::symbols::Resolved;
use crate::units::Bytes;
pub use source::{Opened, Source};

const VERSION: u32 = 1;
/// zstd's mark of a frame to skip, that frame's length, and our name. The version follows.
const MAGIC: [u8; 16] = *b"\x50\x2a\x4d\x18\x0c\0\0\0GTPACKED";
const MANIFEST: &str = "pack.json";

pub const LIMIT_VARIABLE: &str = "GPUTRACE_MAX_UNPACKED";
const DEFAULT_LIMIT: Bytes = Bytes(4 << 30);

/// It may only gain fields that have a default.
#[derive(Serialize, Deserialize)]
struct Manifest {
    /// The release that wrote it.
    gputrace: String,
    /// If the run was still going, the instant up to which all its logs are whole. They were copied
    /// one by one, and a test's end without the free before it would show a leak.
    until: Option<Time>,
    /// NVML's numbers for the cards, if the run did not record them.
    cards: Vec<Card>,
    symbols: Resolved,
}

/// The most that a packed file may unpack to.
pub fn limit() -> Result<Bytes> {
    let text = std::env::var(LIMIT_VARIABLE).ok().filter(|text| !text.is_empty());
    let given = text.map(|text| text.parse()).transpose();
    Ok(given.map_err(|cause| anyhow!("in {LIMIT_VARIABLE}: {cause}"))?.unwrap_or(DEFAULT_LIMIT))
}

/// By its name, or by how it begins.
pub fn is_packed(path: &Path) -> bool {
    let mut start = [0; MAGIC.len()];
    let mut read = || File::open(path)?.read_exact(&mut start);
    path.extension().is_some_and(|ending| ending == "gtpack")
        || (path.is_file() && read().is_ok() && start == MAGIC)
}

fn is_log(name: &str) -> bool {
    name.rsplit_once('.').is_some_and(|(_, ending)| ending == LOG_EXTENSION)
}

/// Whether a traced process or a collector wrote the file. Reports, and whatever else has been put
/// in the folder, stay out of a pack.
fn is_part(name: &str) -> bool {
    let is_past = name.rsplit_once('.').is_some_and(|(_, ending)| ending == PAST_EXTENSION);
    is_log(name)
        || is_past
        || part_of(name).is_some()
        || LogName::parse(name).is_some_and(|(_, ending)| ending != UNFINISHED_EXTENSION)
}
