//! What programs were told of the free memory, and what they were refused.

mod failures;
mod readings;
mod scene;

use std::collections::BTreeMap;

use gputrace_format::{Holder, Relation, Time};

use super::{DeviceId, Ledger, Owner, ProcessId, SpanId, StackRef};
use crate::units::Bytes;
pub use failures::{Failure, Failures, PYTORCH};
pub use readings::{Complaint, Reading};
pub use scene::{Holding, Scene, Use};

#[derive(Default)]
pub struct Shortages {
    pub failures: Failures,
    /// Each process's latest.
    pub readings: BTreeMap<ProcessId, Reading>,
    pub complaints: Vec<Complaint>,
    /// For each card, the samples in which this changed.
    sightings: BTreeMap<DeviceId, Vec<(Time, Sighting)>>,
    /// What each card had in use beyond the run's allocations, when the driver last said.
    unbooked: BTreeMap<DeviceId, i64>,
}

/// Who made a call, where and when.
#[derive(Clone, Debug)]
pub struct Call {
    pub process: ProcessId,
    /// `None` is the host.
    pub device: Option<DeviceId>,
    pub stack: StackRef,
    pub at: Time,
    pub owner: Option<Owner>,
    /// The test that was open, even if a wider fixture was running.
    pub test: Option<SpanId>,
}

/// What a sample showed on a card that the books do not have.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sighting {
    pub tenants: Vec<Tenant>,
    pub overhead: Bytes,
}

/// A process that is not traced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tenant {
    pub pid: u32,
    pub name: String,
    pub is_descendant: bool,
    pub bytes: Bytes,
}

impl Shortages {
    /// The card's last sighting before that time, and its first one after.
    pub fn sightings_around(&self, device: DeviceId, time: Time) -> [Option<&Sighting>; 2] {
        let all = self.sightings.get(&device).map_or(&[][..], Vec::as_slice);
        let (before, after) = all.split_at(all.partition_point(|(at, _)| *at <= time));
        let soon = after.first().filter(|(at, _)| at.since(time).as_secs() < 1);
        [before.last(), soon].map(|found| found.map(|(_, sighting)| sighting))
    }
}

impl Ledger {
    /// Call with each sample of a card.
    pub(super) fn note_tenants(&mut self, device: DeviceId, holders: &[Holder], overhead: Bytes) {
        let tenants = holders.iter().filter_map(|holder| {
            let (name, is_descendant) = match &holder.relation {
                Relation::Untraced { name, .. } => (name.clone(), true),
                Relation::Foreign { name } => (name.clone(), false),
                Relation::Traced | Relation::Unmatched => return None,
            };
            Some(Tenant { pid: holder.pid, name, is_descendant, bytes: Bytes(holder.bytes?) })
        });
        let sighting = Sighting { tenants: tenants.collect(), overhead };
        let sightings = self.shortages.sightings.entry(device).or_default();
        if sightings.last().is_none_or(|(_, last)| *last != sighting) {
            sightings.push((self.now, sighting));
        }
    }

    fn call_now(&self, process: ProcessId, device: Option<DeviceId>, stack: StackRef) -> Call {
        let owner = self.owner_now(process).filter(|owner| !owner.is_ambiguous);
        let runner = owner.as_ref().map(|owner| &self.runners[self.spans[owner.span].runner]);
        let test = runner.and_then(|runner| runner.open.first().copied());
        Call { process, device, stack, at: self.now, owner, test }
    }

    /// The run's allocations that are surely on the card.
    fn booked(&self, device: DeviceId) -> Bytes {
        self.devices[device].held - self.devices[device].managed
    }

    /// Takes the driver's word for what is free, and gives what the books lack of the rest.
    fn note_free(&mut self, device: DeviceId, free: Bytes) -> i64 {
        let unbooked = (self.devices[device].total - free).beyond(self.booked(device));
        self.shortages.unbooked.insert(device, unbooked);
        unbooked
    }

    /// By the books, if nothing else has changed since the driver last said.
    pub(super) fn reckon_free(&self, device: DeviceId) -> Bytes {
        let unbooked = self.shortages.unbooked.get(&device).copied().unwrap_or(0);
        self.devices[device].total - self.booked(device) - Bytes(unbooked.max(0) as u64)
    }
}
