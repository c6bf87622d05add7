//! Processes that are starting or ending while a card is sampled.
//!
//! The card and the logs disagree about them for a moment. The card has a context before the call that
//! makes it has been recorded. It still has a process's memory after the log says that the process
//! has exited, and even after NVML has stopped listing it. That memory is the run's, and is explained.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gputrace_format::{Holder, Relation, Time};

use super::{Balance, Samples};
use crate::ledger::{DeviceId, Ledger, ProcessId};
use crate::units::Bytes;

/// For this long after its end, or after NVML last listed it, a process may still have its memory.
const RETURN_TIME: Duration = Duration::from_secs(2);

#[derive(Default)]
pub struct Recent {
    /// When each process was last listed on a card or ended, and the driver's overhead in it then.
    sightings: BTreeMap<(ProcessId, DeviceId), (Time, Bytes)>,
    /// The pids of processes that stopped recording, whose memory nothing explains.
    lost: BTreeSet<u32>,
}

/// What one such process may have on the card.
pub struct Share {
    traced: Bytes,
    overhead: Bytes,
    is_listed: bool,
}

impl Recent {
    pub fn note_listed(&mut self, id: ProcessId, device: DeviceId, at: Time, overhead: Bytes) {
        self.sightings.insert((id, device), (at, overhead));
    }

    pub fn note_end(&mut self, ledger: &Ledger, id: ProcessId) {
        let process = &ledger.processes[id];
        if process.lost {
            self.lost.insert(process.start.key.pid);
            return self.sightings.retain(|(other, _), _| *other != id);
        }
        for (device, _) in ledger.blocks[id].tally.devices.iter() {
            self.sightings.entry((id, device)).or_default().0 = ledger.now;
        }
    }
}

impl Samples {
    /// `unclaimed` has the holders that are no living process with memory on this card. Those that are
    /// in transit are taken out of it.
    pub(super) fn take_in_transit(
        &mut self,
        ledger: &Ledger,
        device: DeviceId,
        began: Time,
        unclaimed: &mut Vec<&Holder>,
    ) -> Vec<Share> {
        let Recent { sightings, lost } = &mut self.recent;
        let mut shares = Vec::new();
        sightings.retain(|(id, on), (seen, overhead)| {
            let process = &ledger.processes[*id];
            let tally = ledger.blocks[*id].tally.devices.get(*on).filter(|_| *on == device);
            let Some(tally) = tally.filter(|_| process.ended.is_some() || *seen != began) else {
                return true;
            };
            // The memory of a process that is not known to have ended is counted already.
            let traced = process.ended.map_or(Bytes::ZERO, |_| tally.resident());
            let is_it = |holder: &mut &Holder| {
                holder.pid == process.start.key.pid
                    && matches!(holder.relation, Relation::Traced | Relation::Unmatched)
            };
            let listed = unclaimed.extract_if(.., is_it).next();
            if let Some(holder) = listed {
                let bytes = holder.bytes.map(Bytes);
                (*seen, *overhead) = (began, bytes.map_or(*overhead, |bytes| bytes - traced));
            }
            let is_recent = began.since(*seen) < RETURN_TIME;
            let share = Share { traced, overhead: *overhead, is_listed: listed.is_some() };
            shares.extend(is_recent.then_some(share));
            is_recent
        });
        let is_starting = |holder: &mut &Holder| {
            holder.relation == Relation::Traced && !lost.contains(&holder.pid)
        };
        shares.extend(unclaimed.extract_if(.., is_starting).map(|holder| Share {
            traced: Bytes::ZERO,
            overhead: Bytes(holder.bytes.unwrap_or(0)),
            is_listed: true,
        }));
        shares.sort_by_key(|share| !share.is_listed);
        shares
    }

    /// The shares explain no more than is unexplained, since the card may have them back already. One
    /// that NVML does not list explains only what has become unexplained since the sample before.
    pub(super) fn explain_in_transit(&self, device: DeviceId, shares: &[Share], now: &mut Balance) {
        let before = self.balances.get(&device).and_then(|balances| balances.last());
        let standing = before.map_or(0, |(_, before)| before.unexplained.max(0));
        for share in shares {
            let floor = if share.is_listed { 0 } else { standing };
            let room = Bytes(now.unexplained.saturating_sub(floor).max(0) as u64);
            let overhead = share.overhead.min(room);
            let traced = share.traced.min(room - overhead);
            (now.traced, now.overhead) = (now.traced + traced, now.overhead + overhead);
            now.unexplained -= (traced + overhead).0 as i64;
        }
    }
}
