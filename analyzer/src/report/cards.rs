//! The cards, numbered as `nvidia-smi` numbers them, and each test's figures on them.

use gputrace_format::{Card, Time};

use super::{Balance, Builder, CardUse, Device, TestDevice, TorchUse};
use crate::host::uuid_text;
use crate::ledger::{self, DeviceId, Figures, Ledger, Span, Torch};
use crate::units::Bytes;
use crate::views::samples;

/// Without NVML's word: the number in `CUDA_VISIBLE_DEVICES`, or the order on the bus.
pub fn index_of(ledger: &Ledger, here: &[Card], device: &ledger::Device) -> u32 {
    let listed = here.iter().find(|card| card.uuid == device.uuid).map(|card| card.index);
    let before = ledger
        .devices
        .values()
        .filter(|other| other.uuid != [0; 16] && other.pci_bus_id < device.pci_bus_id);
    device.index.or(listed).or(device.visible_as).unwrap_or(before.count() as u32)
}

fn balance(balance: &samples::Balance) -> Balance {
    Balance {
        used_bytes: balance.used,
        free_bytes: balance.free,
        total_bytes: balance.total,
        traced_bytes: balance.traced,
        overhead_bytes: balance.overhead,
        foreign_bytes: balance.foreign,
        unexplained_bytes: balance.unexplained,
        unmatched_bytes: balance.unmatched,
    }
}

fn card_use(balance: samples::Balance) -> CardUse {
    CardUse { used_bytes: balance.used, free_bytes: balance.free, total_bytes: balance.total }
}

/// `None` where PyTorch's tensors were never seen, and its cache was empty or is opaque.
pub fn torch_use(Torch { allocated, reserved }: Torch, peak: Torch) -> Option<TorchUse> {
    (peak != Torch::default()).then(|| TorchUse {
        allocated_bytes: allocated,
        reserved_bytes: reserved,
        free_in_cache_bytes: reserved - allocated,
    })
}

/// A peak can fall between two samples, so the fullest sample is topped up to the exact one.
fn at_peak(sample: samples::Balance, peak: Bytes) -> CardUse {
    let more = (peak - sample.traced).min(sample.free);
    card_use(samples::Balance { used: sample.used + more, free: sample.free - more, ..sample })
}

impl Builder<'_> {
    pub fn uuid(&self, id: DeviceId) -> String {
        uuid_text(self.ledger.devices[id].uuid, self.ledger.devices[id].is_slice)
    }

    pub fn label(&self, id: DeviceId) -> String {
        match &self.ledger.devices[id] {
            device if device.uuid == [0; 16] => "an unknown GPU".to_owned(),
            device => format!("GPU {}", index_of(self.ledger, self.cards_here, device)),
        }
    }

    pub(super) fn cards_in_order(&self) -> Vec<DeviceId> {
        let mut ids: Vec<_> = self.ledger.devices.iter().map(|(id, _)| id).collect();
        ids.sort_by_cached_key(|id| {
            index_of(self.ledger, self.cards_here, &self.ledger.devices[*id])
        });
        ids
    }

    pub fn devices(&self) -> Vec<Device> {
        let describe = |id: DeviceId| {
            let device = &self.ledger.devices[id];
            let balances = self.views.samples.balances.get(&id).map_or(&[][..], Vec::as_slice);
            Device {
                run: 0,
                uuid: self.uuid(id),
                index: index_of(self.ledger, self.cards_here, device),
                name: device.name.clone(),
                total_bytes: device.total,
                peak_bytes: self.ledger.blocks.card(id).peak,
                held_bytes: self.ledger.blocks.card(id).held,
                fullest: samples::Balance::fullest(balances).as_ref().map(balance),
                last: balances.last().map(|(_, last)| balance(last)),
            }
        };
        self.cards_in_order().into_iter().map(describe).collect()
    }

    /// What NVML would not tell of the cards that the run used.
    pub(super) fn card_notes(&self) -> Vec<String> {
        let samples = &self.views.samples;
        let is_used = |id: &DeviceId| {
            self.ledger
                .processes
                .iter()
                .any(|(it, _)| self.ledger.blocks[it].tally.devices.get(*id).is_some())
        };
        let mut notes = Vec::new();
        for id in self.cards_in_order().into_iter().filter(is_used) {
            let card = self.label(id);
            if samples.without_figures.contains(&id) {
                notes.push(format!("NVML gave no memory figures for {card}, as on a GPU that shares the host's memory, so its used and free memory were not sampled."));
            }
            if samples.without_holders.contains(&id) {
                notes.push(format!("NVML would not list the processes on {card}, so untraced processes would not show there."));
            }
        }
        notes
    }

    pub(super) fn test_devices(&self, span: &Span) -> Vec<TestDevice> {
        let (samples, ended) = (&self.views.samples, span.ended.unwrap_or(self.ledger.now));
        let describe = |id: DeviceId| {
            let device = self.ledger.blocks.card(id);
            let figures = span.figures.get(id).copied().unwrap_or_default();
            let Figures { before, peak, after, resident_peak, .. } = figures;
            let torch = |now| torch_use(now, figures.torch_peak);
            // A dead collector's last sample says nothing of later tests.
            let at = |time: Time| samples.balance_at(id, time).filter(|_| samples.is_fresh(time));
            TestDevice {
                device: self.uuid(id),
                before_bytes: before,
                peak_bytes: peak,
                after_bytes: if span.ended.is_some() { after } else { device.held },
                card_before: at(span.began).map(card_use),
                card_peak: at(ended)
                    .and(samples.fullest_within(id, span.began, ended))
                    .map(|sample| at_peak(sample, resident_peak)),
                card_after: at(ended).map(card_use),
                pytorch_before: torch(figures.torch_before),
                pytorch_peak: torch(figures.torch_peak),
                pytorch_after: torch(if span.ended.is_some() {
                    figures.torch_after
                } else {
                    device.torch
                }),
            }
        };
        self.cards_in_order().into_iter().map(describe).collect()
    }
}
