//! One report from those of several runs.

use super::{Report, Verdict};

impl Report {
    /// Adds a run that was judged by itself.
    pub fn merge(mut self, other: Self) -> Self {
        for device in other.devices {
            match self.devices.iter_mut().find(|known| known.uuid == device.uuid) {
                Some(known) => known.peak_bytes = known.peak_bytes.max(device.peak_bytes),
                None => self.devices.push(device),
            }
        }
        self.simulated |= other.simulated;
        self.processes.extend(other.processes);
        self.tests.extend(other.tests);
        self.engines.extend(other.engines);
        self.timeline.merge(other.timeline);
        self.findings.extend(other.findings);
        self.findings.sort_by_key(|finding| std::cmp::Reverse((finding.fails, finding.bytes)));
        let notes: Vec<_> =
            other.notes.into_iter().filter(|note| !self.notes.contains(note)).collect();
        self.notes.extend(notes);
        Self { verdict: Verdict::of(&self.findings), ..self }
    }
}
