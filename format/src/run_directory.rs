//! The names of a run's directory and files, and the variables that carry a run to descendants.

use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use time::OffsetDateTime;

use crate::{Domain, ProcessKey};

pub const DIRECTORY_VARIABLE: &str = "GPUTRACE_DIR";
pub const LINEAGE_VARIABLE: &str = "GPUTRACE_LINEAGE";
/// This machine's number and how many there are.
pub const NODE_VARIABLE: &str = "GPUTRACE_NODE";
pub const FOLLOW_EXEC_VARIABLE: &str = "GPUTRACE_FOLLOW_EXEC";
/// A folder that followed children keep on their `LD_LIBRARY_PATH`.
pub const FOLLOW_LIBRARIES_VARIABLE: &str = "GPUTRACE_FOLLOW_LIBRARIES";
/// The simulator's stand-in for libcudart. Followed children preload it if that folder has it.
pub const RUNTIME_NAME: &str = "libgputrace_runtime.so";
/// The test that pytest is running, and its phase.
pub const TEST_VARIABLE: &str = "PYTEST_CURRENT_TEST";
/// Set by the plugin while a wide fixture starts, so that its processes are known as its own.
pub const FIXTURE_VARIABLE: &str = "GPUTRACE_FIXTURE";

/// The settings of PyTorch's caching allocator.
pub const ALLOCATOR_VARIABLES: [&str; 2] = ["PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF"];
/// A worker's number on its machine, from torchrun and its like, Open MPI and Slurm.
pub const LOCAL_RANK_VARIABLES: [&str; 3] =
    ["LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_RANK", "SLURM_LOCALID"];

/// All of the environment that a log's start holds.
pub const RECORDED_VARIABLES: &[&str] = &[
    TEST_VARIABLE,
    FIXTURE_VARIABLE,
    "GPUTRACE_WAIT",
    "GPUTRACE_MIN_LEAK",
    "GPUTRACE_WARM_UP",
    "GPUTRACE_SHARED",
    "CUDA_VISIBLE_DEVICES",
    NODE_VARIABLE,
    "GROUP_RANK",
    "GROUP_WORLD_SIZE",
    "SLURM_NODEID",
    "SLURM_STEP_NUM_NODES",
    ALLOCATOR_VARIABLES[0],
    ALLOCATOR_VARIABLES[1],
    LOCAL_RANK_VARIABLES[0],
    LOCAL_RANK_VARIABLES[1],
    LOCAL_RANK_VARIABLES[2],
];

/// Holds the runs that were given no directory.
pub const DEFAULT_PARENT: &str = "gputrace-runs";

pub const LOG_EXTENSION: &str = "gtlog";
/// How a collector's log is named before its number.
pub const COLLECTOR_PREFIX: &str = "collector-";
/// A log whose first record is still being written.
pub const UNFINISHED_EXTENSION: &str = "new";
/// An empty file, left by a process that could not make its log.
pub const LOST_EXTENSION: &str = "lost";
/// A later part of a log. Its number comes before this.
pub const PART_EXTENSION: &str = "gtpart";
/// What compaction kept of one boot's older records.
pub const PAST_EXTENSION: &str = "gtpast";
/// What a run's writers share. No reader needs it.
pub const COUNTERS_EXTENSION: &str = "counters";

/// The name of a file that each boot has for itself.
pub fn of_boot(boot_id: &str, extension: &str) -> String {
    format!("{:08x}.{extension}", crate::layout::hash(0, boot_id.as_bytes()) as u32)
}

/// The name of the log that a file is a part of, and that part's number.
pub fn part_of(file: &str) -> Option<(String, u64)> {
    let (stem, number) = file.strip_suffix(PART_EXTENSION)?.strip_suffix('.')?.split_once('.')?;
    Some((format!("{stem}.{LOG_EXTENSION}"), number.parse().ok()?))
}

/// A directory's time stamp, if a listing that begins now holds for as long as the stamp does. Stamps
/// can be coarse, so a recent one may hide a further change.
pub fn settled(stamp: SystemTime) -> Option<SystemTime> {
    stamp.elapsed().is_ok_and(|age| age > Duration::from_secs(2)).then_some(stamp)
}

/// A relative path for a new run. These sort by the second at which they began.
pub fn fresh(pid: u32) -> PathBuf {
    let now = OffsetDateTime::now_utc();
    let (year, month, day) = now.to_calendar_date();
    let (hour, minute, second) = now.to_hms();
    let month = u8::from(month);
    let name = format!("{year}{month:02}{day:02}-{hour:02}{minute:02}{second:02}-{pid}");
    format!("{DEFAULT_PARENT}/{name}-{}", seal(&name)).into()
}

/// Tells our names from a user's that look alike, since only ours are ever pruned.
fn seal(name: &str) -> String {
    format!("{:04x}", crate::layout::hash(0, name.as_bytes()) as u16)
}

/// The pid in a folder's name, if [`fresh`] made that name.
pub fn pid_of_fresh(folder: &str) -> Option<u32> {
    let (name, _) = folder.rsplit_once('-').filter(|(name, last)| *last == seal(name))?;
    name.splitn(3, '-').nth(2)?.parse().ok()
}

/// A log's name, which says whose it is, so that a census opens no log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LogName {
    pub domain: Domain,
    pub key: ProcessKey,
    /// Counts the logs of one process, which has another after each exec.
    pub image: u32,
}

impl LogName {
    pub fn with_extension(self, extension: &str) -> String {
        let Self { domain: Domain(domain), key: ProcessKey { pid, start_ticks }, image } = self;
        format!("{pid}-{start_ticks}-{image}-{domain:08x}.{extension}")
    }

    /// The name and its extension.
    pub fn parse(file: &str) -> Option<(Self, &str)> {
        let (stem, extension) = file.split_once('.')?;
        let mut parts = stem.splitn(4, '-');
        let pid = parts.next()?.parse().ok()?;
        let start_ticks = parts.next()?.parse().ok()?;
        let image = parts.next()?.parse().ok()?;
        let domain = Domain(u32::from_str_radix(parts.next()?, 16).ok()?);
        Some((Self { domain, key: ProcessKey { pid, start_ticks }, image }, extension))
    }
}
