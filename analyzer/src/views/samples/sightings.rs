//! What the samples showed on a GPU that the ledger does not have.

use std::collections::BTreeMap;

use gputrace_format::{Holder, Relation, Time};

use crate::ledger::DeviceId;
use crate::units::Bytes;

/// For each GPU, the samples in which the sighting changed.
#[derive(Default)]
pub struct Sightings(BTreeMap<DeviceId, Vec<(Time, Sighting)>>);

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

impl Sightings {
    /// The GPU's last sighting before that time, and its first one after.
    pub fn around(&self, device: DeviceId, time: Time) -> [Option<&Sighting>; 2] {
        let all = self.0.get(&device).map_or(&[][..], Vec::as_slice);
        let (before, after) = all.split_at(all.partition_point(|(at, _)| *at <= time));
        let soon = after.first().filter(|(at, _)| at.since(time).as_secs() < 1);
        [before.last(), soon].map(|found| found.map(|(_, sighting)| sighting))
    }

    pub(super) fn note(&mut self, device: DeviceId, at: Time, holders: &[Holder], overhead: Bytes) {
        let tenants = holders.iter().filter_map(|holder| {
            let (name, is_descendant) = match &holder.relation {
                Relation::Untraced { name, .. } => (name.clone(), true),
                Relation::Foreign { name } => (name.clone(), false),
                Relation::Traced | Relation::Unmatched => return None,
            };
            Some(Tenant { pid: holder.pid, name, is_descendant, bytes: Bytes(holder.bytes?) })
        });
        let sighting = Sighting { tenants: tenants.collect(), overhead };
        let sightings = self.0.entry(device).or_default();
        if sightings.last().is_none_or(|(_, last)| *last != sighting) {
            sightings.push((at, sighting));
        }
    }
}
