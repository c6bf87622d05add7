//! The card's own figures, set against the ledger's.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gputrace_format::{CardSample, Holder, Observation, Relation, Time};

use super::kin::Manner;
use super::{DeviceId, Gap, Ledger, ProcessId, SpanId};
use crate::units::Bytes;

/// A call's effect on the card and its record are this far apart at most, as a rule.
const QUIET: Duration = Duration::from_millis(100);

/// Samples begin five times a second. NVML may be slow, but no rest between two is this long.
const LAPSE: Duration = Duration::from_secs(10);

/// `used = traced + overhead + foreign + unexplained`, for one card at one time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Balance {
    pub used: Bytes,
    pub free: Bytes,
    pub total: Bytes,
    /// Allocations and pool caches, without managed memory.
    pub traced: Bytes,
    pub overhead: Bytes,
    pub foreign: Bytes,
    /// Negative if the sample fell between a call and its record.
    pub unexplained: i64,
    /// What NVML lists under pids that mean nothing here. The run's own processes may be among them.
    pub unmatched: Bytes,
}

/// All that collectors saw.
#[derive(Default)]
pub struct Watch {
    /// For each collector, whether it saw the run out.
    pub collectors: BTreeMap<ProcessId, bool>,
    pub nvml_error: Option<String>,
    /// The names of the processes' logs.
    pub logs: BTreeSet<String>,
    /// Each card's balances, where they changed.
    pub balances: BTreeMap<DeviceId, Vec<(Time, Balance)>>,
    /// The most that the driver held in a process beyond what was traced, while the process was quiet.
    pub overheads: BTreeMap<(ProcessId, DeviceId), Bytes>,
    /// Holders that are not traced, by pid.
    pub others: BTreeMap<(u32, DeviceId), Other>,
    /// Processes that ended with memory, until the card is known to have it back.
    pub returns: BTreeMap<(ProcessId, DeviceId), Return>,
    /// When the latest sample began.
    pub sampled: Time,
    /// When each collector's latest sample ended.
    resting: BTreeMap<ProcessId, Time>,
    /// Each living process's overhead in the sample before, and when that began.
    earlier: BTreeMap<(ProcessId, DeviceId), (Time, Bytes)>,
}

pub struct Other {
    pub name: String,
    pub is_descendant: bool,
    pub peak: Bytes,
    /// What was running when it was born, if there is only one runner.
    pub during: Option<SpanId>,
}

pub struct Return {
    pub bytes: Bytes,
    pub during: Option<SpanId>,
    /// The last sample that still listed the process, and the first that did not.
    pub listed: Option<Time>,
    pub back: Option<Time>,
}

impl Watch {
    /// Whether sampling went on until about that time.
    pub fn is_fresh(&self, time: Time) -> bool {
        time.since(self.sampled) < Duration::from_secs(1)
    }

    pub fn fullest_within(&self, device: DeviceId, from: Time, to: Time) -> Option<Balance> {
        let balances = self.balances.get(&device)?;
        let until = |time| balances.partition_point(|(at, _)| *at <= time);
        let within = &balances[until(from).saturating_sub(1)..until(to.max(from))];
        within.iter().map(|(_, balance)| *balance).max_by_key(|balance| balance.used)
    }

    /// The card as it was last seen at or before `time`.
    pub fn balance_at(&self, device: DeviceId, time: Time) -> Option<Balance> {
        let balances = self.balances.get(&device)?;
        balances[..balances.partition_point(|(at, _)| *at <= time)]
            .last()
            .map(|(_, balance)| *balance)
    }
}

impl Ledger {
    pub(super) fn observation(&mut self, collector: ProcessId, observation: Observation) {
        self.processes[collector].is_collector = true;
        if !matches!(observation, Observation::Lost(_)) {
            self.watch.collectors.entry(collector).or_default();
        }
        match observation {
            Observation::Cards { cards, simulated } => {
                self.simulated |= simulated;
                cards.iter().flatten().for_each(|card| self.meet_card(card));
                self.watch.nvml_error = cards.err();
            }
            Observation::Sample { began, cards } => {
                let rest =
                    self.watch.resting.insert(collector, self.now).map(|since| began.since(since));
                if let Some(lapse) = rest.filter(|rest| *rest > LAPSE) {
                    self.note_gap(collector, Gap::Lapse(lapse));
                }
                self.watch.sampled = self.watch.sampled.max(began);
                cards.iter().for_each(|card| self.reconcile(collector, began, card));
            }
            Observation::Ended { key, status } => {
                let identity = (self.processes[collector].start.domain, key);
                self.end_identity(identity);
                self.note_end(identity, status.map(Manner::of));
            }
            Observation::CommandEnded(key) => {
                let launcher = (self.processes[collector].start.domain, key);
                self.end_run(|process| process.line().any(|identity| identity == launcher));
            }
            // Each launcher of the run tells of the same loss.
            Observation::Lost(loss) if self.gaps.iter().any(|it| it.1 == Gap::Lost(loss)) => {}
            Observation::Lost(loss) => self.note_gap(collector, Gap::Lost(loss)),
            Observation::Log(name) => _ = self.watch.logs.insert(name),
            Observation::Finished => {
                self.watch.collectors.insert(collector, true);
                let domain = self.processes[collector].start.domain;
                self.end_sessions(|runner| runner.identity.0 == domain);
            }
        }
    }

    /// Call as a process ends.
    pub(super) fn note_last_holdings(&mut self, id: ProcessId) {
        let during = self.owner_now(id).map(|owner| owner.span);
        let process = &self.processes[id];
        let has_heir = self.living().any(|(_, other)| other.kin.heir_of == Some(id));
        if process.exec_began.is_none()
            && !process.lost
            && !has_heir
            && !self.watch.balances.is_empty()
        {
            for (device, tally) in &process.tally.devices {
                let bytes = tally.held - tally.managed + tally.cached;
                if bytes != Bytes::ZERO {
                    self.watch
                        .returns
                        .insert((id, *device), Return { bytes, during, listed: None, back: None });
                }
            }
        }
    }

    fn reconcile(&mut self, collector: ProcessId, began: Time, card: &CardSample) {
        let device = self.device(card.uuid);
        if self.devices[device].total == Bytes::ZERO {
            self.devices[device].total = Bytes(card.total);
        }
        let holders = card.holders.as_deref().unwrap_or_default();
        let (used, free, total) = (Bytes(card.used), Bytes(card.free), Bytes(card.total));
        let mut balance = Balance { used, free, total, ..Balance::default() };
        let mut unclaimed: Vec<&Holder> = holders.iter().collect();
        let mut claim = |pid| unclaimed.extract_if(.., |holder| holder.pid == pid).next();
        for id in self.living.clone() {
            let process = &self.processes[id];
            let Some(tally) = process.tally.devices.get(&device) else { continue };
            balance.traced += tally.cached;
            let is_local = process.start.domain == self.processes[collector].start.domain;
            if let Some(bytes) = is_local.then(|| claim(process.start.key.pid)?.bytes).flatten() {
                let overhead = Bytes(bytes) - (tally.held - tally.managed + tally.cached);
                balance.overhead += overhead;
                // The card may count managed pages and opened memory under the process too.
                self.note_overhead(
                    id,
                    device,
                    began,
                    overhead - tally.managed - process.tally.imported,
                );
            }
        }
        balance.traced += self.devices[device].held - self.devices[device].managed;
        let awaited = self
            .watch
            .returns
            .iter_mut()
            .filter(|((_, on), awaited)| *on == device && awaited.back.is_none());
        for ((id, _), awaited) in awaited {
            let process = &self.processes[*id];
            match claim(process.start.key.pid) {
                _ if process.ended > Some(began) => {}
                Some(_) => awaited.listed = Some(began),
                None => awaited.back = Some(self.now),
            }
        }
        unclaimed.into_iter().for_each(|holder| self.note_other(device, holder, &mut balance));
        balance.unexplained =
            card.used.wrapping_sub((balance.traced + balance.overhead + balance.foreign).0) as i64;
        let balances = self.watch.balances.entry(device).or_default();
        if balances.last().is_none_or(|(_, last)| *last != balance) {
            balances.push((self.now, balance));
        }
        self.note_tenants(device, holders, balance.overhead);
    }

    /// Only what two samples agree on counts, with no record of the process between them.
    fn note_overhead(&mut self, id: ProcessId, device: DeviceId, began: Time, bytes: Bytes) {
        let earlier = self.watch.earlier.entry((id, device)).or_insert((began, bytes));
        if earlier.0 < self.processes[id].last_change {
            *earlier = (began, bytes);
        } else if began.since(earlier.0) >= QUIET {
            let most = self.watch.overheads.entry((id, device)).or_default();
            *most = (*most).max(bytes.min(earlier.1));
            *earlier = (began, bytes);
        }
    }

    fn note_other(&mut self, device: DeviceId, holder: &Holder, balance: &mut Balance) {
        let bytes = Bytes(holder.bytes.unwrap_or(0));
        let (name, born) = match &holder.relation {
            Relation::Traced => return,
            Relation::Unmatched => return balance.unmatched += bytes,
            Relation::Untraced { name, start_ticks } => (name.clone(), Some(*start_ticks)),
            Relation::Foreign { name } => {
                balance.foreign += bytes;
                (name.clone(), None)
            }
        };
        let only = self
            .active
            .first()
            .filter(|_| self.active.len() == 1)
            .zip(born.filter(|ticks| *ticks != 0));
        let starter = only.and_then(|(runner, ticks)| {
            self.at_birth(&self.runners[*runner], ticks, self.now, &BTreeMap::new())
        });
        let (is_descendant, during) = (born.is_some(), starter.map(|owner| owner.span));
        let other = self.watch.others.entry((holder.pid, device)).or_insert(Other {
            name,
            is_descendant,
            peak: bytes,
            during,
        });
        other.peak = other.peak.max(bytes);
    }
}
