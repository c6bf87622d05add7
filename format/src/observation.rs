//! What a collector sees from outside the traced processes.

use serde::{Deserialize, Serialize};

use crate::{ProcessKey, Time};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Observation {
    /// The cards and MIG slices that NVML lists, or why it could not be asked.
    Cards { cards: Result<Vec<Card>, String>, simulated: bool },
    /// NVML's answers between `began` and the record's time.
    Sample { began: Time, cards: Vec<CardSample> },
    /// Every thread of the process has ended, whether or not it was reaped.
    /// `status` is as `waitpid` gives it.
    Ended { key: ProcessKey, status: Option<i32> },
    /// The command that this process ran has ended.
    CommandEnded(ProcessKey),
    /// The run is over. A collector's log without this was cut off, or is still growing.
    Finished,
    /// From the run's launcher, in a log of its own: what it found to be missing at the end.
    Lost(Loss),
    /// The folder had a log of that name, so a copy that lacks it is not whole.
    Log(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Loss {
    /// It ended, or stopped answering.
    Collector,
    /// It was deleted, and may have been made again.
    Folder,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Card {
    pub uuid: [u8; 16],
    /// As `nvidia-smi` counts. A slice has its parent's.
    pub index: u32,
    pub is_slice: bool,
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CardSample {
    pub uuid: [u8; 16],
    pub used: u64,
    pub free: u64,
    pub total: u64,
    /// `None` if NVML would not list them.
    pub holders: Option<Vec<Holder>>,
}

impl CardSample {
    /// NVML gives no figures for a card that shares the host's memory, such as a GB10. Then `used`,
    /// `free` and `total` are all zero.
    pub fn has_figures(&self) -> bool {
        self.total != 0
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Holder {
    /// As NVML gave it, which in a container may be the host's.
    pub pid: u32,
    pub bytes: Option<u64>,
    pub relation: Relation,
}

/// What the collector found under a holder's pid.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Relation {
    /// A process of the run.
    Traced,
    /// A descendant of the run that does not record into it.
    Untraced { name: String, start_ticks: u64 },
    /// Another process that has the driver loaded, or that we may not look into.
    Foreign { name: String },
    /// No process, or one that cannot be the holder.
    Unmatched,
}
