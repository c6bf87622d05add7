//! Who a process is and where it came from.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::Time;

/// A boot and a pid namespace, hashed. Pids mean the same only within one domain.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct Domain(pub u32);

/// A process within its domain. The start time tells a reused pid from its earlier holder.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize,
)]
pub struct ProcessKey {
    pub pid: u32,
    /// Hundredths of a second since boot; zero where the kernel does not say.
    pub start_ticks: u64,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Ancestor {
    pub key: ProcessKey,
    pub name: String,
    /// Its command line, if it is one of the nearest three and still lived as the log began.
    pub arguments: Vec<String>,
}

/// The first record of every log. An exec starts a new log with the same key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Start {
    pub key: ProcessKey,
    pub domain: Domain,
    pub host: String,
    pub boot_id: String,
    /// When the library first ran in this process, which is a little after the process began.
    pub born: Time,
    /// Nanoseconds from the Unix epoch to the zero of [`Time`].
    pub boot_unix_nanos: u64,
    /// As they were at birth, the parent first.
    pub ancestors: Vec<Ancestor>,
    /// The first traced process of its line, which may be itself.
    pub root: ProcessKey,
    pub directory: String,
    /// Those of [`RECORDED_VARIABLES`](crate::run_directory::RECORDED_VARIABLES) that were set.
    pub variables: BTreeMap<String, String>,
}
