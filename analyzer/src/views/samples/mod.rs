//! The card's own figures, set against the ledger's.

mod in_transit;
mod sightings;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use gputrace_format::{CardSample, Holder, Observation, ProcessKey, Relation, Time};

use crate::ledger::{DeviceId, Ledger, Notice, Process, ProcessId, SpanId, View};
use crate::units::Bytes;
pub use sightings::{Sighting, Tenant};

/// A call's effect on the card and its record are this far apart at most, as a rule.
const QUIET: Duration = Duration::from_millis(100);

/// Samples begin five times a second. NVML may be slow, but no rest between two is this long.
pub const LAPSE: Duration = Duration::from_secs(10);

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

impl Balance {
    /// Of equally full samples, the one that is best explained. The others were taken in the middle
    /// of a call.
    pub fn fullest<'a>(balances: impl IntoIterator<Item = &'a (Time, Self)>) -> Option<Self> {
        let balances = balances.into_iter().map(|(_, balance)| *balance);
        balances.max_by_key(|it| (it.used, Reverse(it.unexplained.unsigned_abs()), it.traced))
    }
}

/// All that collectors saw.
#[derive(Default)]
pub struct Samples {
    /// For each collector, whether it saw the run out.
    pub collectors: BTreeMap<ProcessId, bool>,
    pub nvml_error: Option<String>,
    /// The cards for which NVML gave no memory figures, and those whose processes it would not list.
    pub without_figures: BTreeSet<DeviceId>,
    pub without_holders: BTreeSet<DeviceId>,
    /// Each time that a collector stood still, and for how long.
    pub lapses: Vec<(ProcessId, Duration)>,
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
    recent: in_transit::Recent,
    pub sightings: sightings::Sightings,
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
    /// When the process ended, and the span that was running then.
    pub since: Time,
    pub during: Option<SpanId>,
    /// The last sample that still listed the process, and the first that did not.
    pub listed: Option<Time>,
    pub back: Option<Time>,
}

impl Samples {
    /// Whether sampling went on until about that time.
    pub fn is_fresh(&self, time: Time) -> bool {
        time.since(self.sampled) < Duration::from_secs(1)
    }

    /// The processes that had ended by that time, while the GPU was not known to have their memory back.
    pub fn returning(
        &self,
        device: DeviceId,
        at: Time,
    ) -> impl Iterator<Item = (ProcessId, &Return)> {
        let is_open = move |it: &Return| it.since <= at && it.back.is_none_or(|back| back > at);
        let open = self.returns.iter().filter(move |((_, on), it)| *on == device && is_open(it));
        open.map(|((process, _), awaited)| (*process, awaited))
    }

    pub fn fullest_within(&self, device: DeviceId, from: Time, to: Time) -> Option<Balance> {
        let balances = self.balances.get(&device)?;
        let until = |time| balances.partition_point(|(at, _)| *at <= time);
        let within = &balances[until(from).saturating_sub(1)..until(to.max(from))];
        Balance::fullest(within)
    }

    /// The card as it was last seen at or before `time`.
    pub fn balance_at(&self, device: DeviceId, time: Time) -> Option<Balance> {
        let balances = self.balances.get(&device)?;
        balances[..balances.partition_point(|(at, _)| *at <= time)]
            .last()
            .map(|(_, balance)| *balance)
    }
}

impl View for Samples {
    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        match *notice {
            Notice::Observation { observation: Observation::Lost(_), .. } => {}
            Notice::Observation { collector, observation } => {
                self.observe(ledger, collector, observation)
            }
            // The time until the next sample is no lapse, then.
            Notice::Skipped { process, skipped } if skipped.samples != 0 => {
                _ = self.resting.remove(&process)
            }
            Notice::ProcessEnding(id) if self.sampled != Time(0) => self.await_return(ledger, id),
            _ => {}
        }
    }
}

/// A process that has a log is traced, even if the collector sampled it before meeting that log.
fn as_logs_show(ledger: &Ledger, collector: ProcessId, holder: &Holder) -> Holder {
    let domain = ledger.processes[collector].start.domain;
    match holder.relation {
        Relation::Untraced { start_ticks, .. }
            if ledger
                .processes
                .latest((domain, ProcessKey { pid: holder.pid, start_ticks }))
                .is_some() =>
        {
            Holder { relation: Relation::Traced, ..*holder }
        }
        _ => holder.clone(),
    }
}

impl Samples {
    fn observe(&mut self, ledger: &Ledger, collector: ProcessId, observation: &Observation) {
        *self.collectors.entry(collector).or_default() |= *observation == Observation::Finished;
        match observation {
            Observation::Cards { cards, .. } => self.nvml_error = cards.clone().err(),
            Observation::Sample { began, cards } => {
                let rest = self.resting.insert(collector, ledger.now).map(|it| began.since(it));
                self.lapses.extend(rest.filter(|rest| *rest > LAPSE).map(|rest| (collector, rest)));
                self.sampled = self.sampled.max(*began);
                cards.iter().for_each(|card| self.reconcile(ledger, collector, *began, card));
            }
            _ => {}
        }
    }

    fn await_return(&mut self, ledger: &Ledger, id: ProcessId) {
        let (process, during) = (&ledger.processes[id], ledger.owner_now(id).map(|it| it.span));
        self.recent.note_end(ledger, id);
        let has_fork = ledger.processes.living().any(|(_, it)| it.parentage.fork_of == Some(id));
        if process.exec_began.is_none() && !process.lost && !has_fork {
            for (device, tally) in ledger.blocks[id].tally.devices.iter() {
                let (bytes, since) = (tally.resident(), ledger.now);
                if bytes != Bytes::ZERO {
                    let awaited = Return { bytes, since, during, listed: None, back: None };
                    self.returns.insert((id, device), awaited);
                }
            }
        }
    }

    fn reconcile(&mut self, ledger: &Ledger, collector: ProcessId, began: Time, card: &CardSample) {
        let Some(device) = ledger.devices.find(card.uuid) else { return };
        let holders = card.holders.iter().flatten();
        let holders: &Vec<_> = &holders.map(|it| as_logs_show(ledger, collector, it)).collect();
        let (used, free, total) = (Bytes(card.used), Bytes(card.free), Bytes(card.total));
        let mut balance = Balance { used, free, total, ..Balance::default() };
        let mut unclaimed: Vec<&Holder> = holders.iter().collect();
        let mut claim = |pid| unclaimed.extract_if(.., |holder| holder.pid == pid).next();
        for (id, process) in ledger.processes.living() {
            let Some(tally) = ledger.blocks[id].tally.devices.get(device) else { continue };
            balance.traced += tally.cached;
            let is_local = process.start.domain == ledger.processes[collector].start.domain;
            if let Some(bytes) = is_local.then(|| claim(process.start.key.pid)?.bytes).flatten() {
                let overhead = Bytes(bytes) - tally.resident();
                self.recent.note_listed(id, device, began, overhead);
                balance.overhead += overhead;
                // The card may count managed pages and opened memory under the process too.
                let own = overhead - tally.managed - ledger.blocks[id].tally.imported;
                self.note_overhead(process, device, began, own);
            }
        }
        balance.traced += ledger.blocks.card(device).resident();
        let is_listed = |pid| unclaimed.iter().any(|holder| holder.pid == pid);
        let awaited = self
            .returns
            .iter_mut()
            .filter(|((_, on), awaited)| *on == device && awaited.back.is_none());
        for ((id, _), awaited) in awaited {
            let process = &ledger.processes[*id];
            match is_listed(process.start.key.pid) {
                _ if process.ended > Some(began) => {}
                true => awaited.listed = Some(began),
                false => awaited.back = Some(ledger.now),
            }
        }
        let in_transit = self.take_in_transit(ledger, device, began, &mut unclaimed);
        unclaimed
            .into_iter()
            .for_each(|holder| self.note_other(ledger, device, holder, &mut balance));
        balance.unexplained =
            card.used.wrapping_sub((balance.traced + balance.overhead + balance.foreign).0) as i64;
        self.explain_in_transit(device, &in_transit, &mut balance);
        if card.has_figures() {
            let balances = self.balances.entry(device).or_default();
            if balances.last().is_none_or(|(_, last)| *last != balance) {
                balances.push((ledger.now, balance));
            }
        } else {
            self.without_figures.insert(device);
        }
        if card.holders.is_none() {
            self.without_holders.insert(device);
        }
        self.sightings.note(device, ledger.now, holders, balance.overhead);
    }

    /// Only what two samples agree on counts, with no record of the process between them.
    fn note_overhead(&mut self, process: &Process, device: DeviceId, began: Time, bytes: Bytes) {
        let id = process.id;
        let earlier = self.earlier.entry((id, device)).or_insert((began, bytes));
        if earlier.0 < process.last_change {
            *earlier = (began, bytes);
        } else if began.since(earlier.0) >= QUIET {
            let most = self.overheads.entry((id, device)).or_default();
            *most = (*most).max(bytes.min(earlier.1));
            *earlier = (began, bytes);
        }
    }

    fn note_other(
        &mut self,
        ledger: &Ledger,
        device: DeviceId,
        holder: &Holder,
        balance: &mut Balance,
    ) {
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
        let during = born.and_then(|ticks| ledger.scopes.running_at_birth(ticks, ledger.now));
        let is_descendant = born.is_some();
        let other = self.others.entry((holder.pid, device)).or_insert(Other {
            name,
            is_descendant,
            peak: bytes,
            during,
        });
        other.peak = other.peak.max(bytes);
    }
}
