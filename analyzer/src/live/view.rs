//! Who holds GPU memory now, as a tree. This is the JSON of `gputrace ps`.

use std::collections::BTreeMap;

use serde::Serialize;

use crate::report::Frame;
use crate::units::Bytes;

#[derive(Debug, Serialize)]
pub struct View {
    pub run: Option<String>,
    pub simulated: bool,
    pub devices: Vec<CardRow>,
    /// Each is followed by its descendants.
    pub processes: Vec<ProcessRow>,
    pub sites: Vec<SiteRow>,
    /// The places that are growing in living processes, those that fail first.
    pub growth: Vec<GrowthRow>,
    /// What the sites that are not listed hold, by UUID.
    #[serde(skip)]
    pub other_sites: BTreeMap<String, Bytes>,
    /// How many things the trace has missed.
    pub gaps: usize,
    pub notes: Vec<String>,
}

#[derive(Debug, Serialize)]
pub struct CardRow {
    pub uuid: String,
    pub index: u32,
    pub name: String,
    pub total_bytes: Bytes,
    /// What this run's processes have allocated.
    pub traced_bytes: Bytes,
    /// NVML's figures.
    pub used_bytes: Option<Bytes>,
    pub free_bytes: Option<Bytes>,
    pub is_visible: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    /// It is listed only for its descendants.
    #[default]
    Parent,
    Working,
    Leftover,
    Untraced,
    Foreign,
    Unmatched,
}

#[derive(Debug, Default, Serialize)]
pub struct ProcessRow {
    pub pid: u32,
    pub parent_pid: u32,
    pub depth: usize,
    pub name: String,
    pub role: Role,
    /// The test or fixture that started it.
    pub started_by: Option<String>,
    /// The test that it is running.
    pub running: Option<String>,
    pub is_orphan: bool,
    /// The ended process whose memory it keeps.
    pub kept_for: Option<u32>,
    /// By UUID.
    pub devices: BTreeMap<String, Share>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Share {
    pub traced_bytes: Option<Bytes>,
    /// NVML's figure, with the driver's overhead.
    pub card_bytes: Option<Bytes>,
}

#[derive(Debug, Serialize)]
pub struct SiteRow {
    pub pid: u32,
    pub device: String,
    pub bytes: Bytes,
    pub site: Option<Frame>,
    /// `site`, or its caller if `site` is in a helper that several lines call.
    pub distinct_site: Option<Frame>,
}

#[derive(Debug, Serialize)]
pub struct GrowthRow {
    pub pid: u32,
    /// `None` is pinned host memory.
    pub device: Option<String>,
    pub bytes: Bytes,
    pub bytes_per_second: f64,
    pub seconds_until_full: Option<f64>,
    /// It would fail the run, if that ended now.
    pub fails: bool,
    pub site: Option<Frame>,
    /// `site`, or its caller if `site` is in a helper that several lines call.
    pub distinct_site: Option<Frame>,
    /// As the report has it.
    pub message: String,
}

impl Share {
    pub fn bytes(&self) -> Option<Bytes> {
        self.traced_bytes.or(self.card_bytes)
    }
}

impl ProcessRow {
    pub fn bytes(&self) -> Bytes {
        self.devices.values().filter_map(Share::bytes).sum()
    }

    pub fn is_ours(&self) -> bool {
        matches!(self.role, Role::Working | Role::Leftover | Role::Untraced)
    }
}

impl View {
    pub fn label(&self, uuid: &str) -> String {
        let card = self.devices.iter().find(|card| card.uuid == uuid);
        card.map_or_else(|| uuid.to_owned(), |card| format!("GPU {}", card.index))
    }
}
