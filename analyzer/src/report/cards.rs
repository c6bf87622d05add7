//! The cards, numbered as `nvidia-smi` numbers them, and each test's figures on them.

use gputrace_format::{Card, Time};

use super::{Balance, Builder, CardUse, Device, TestDevice, TorchUse};
use crate::ledger::{self, DeviceId, Figures, Ledger, Span, Torch, uuid_text};
use crate::units::Bytes;

/// Without NVML's word: the number in `CUDA_VISIBLE_DEVICES`, or the order on the bus.
pub fn index_of(ledger: &Ledger, here: &[Card], device: &ledger::Device) -> u32 {
    let listed = here.iter().find(|card| card.uuid == device.uuid).map(|card| card.index);
    let before = ledger
        .devices
        .values()
        .filter(|other| other.uuid != [0; 16] && other.pci_bus_id < device.pci_bus_id);
    device.index.or(listed).or(device.visible_as).unwrap_or(before.count() as u32)
}

fn balance(balance: &ledger::Balance) -> Balance {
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

fn card_use(balance: ledger::Balance) -> CardUse {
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
fn at_peak(sample: ledger::Balance, peak: Bytes) -> CardUse {
    let more = (peak - sample.traced).min(sample.free);
    card_use(ledger::Balance { used: sample.used + more, free: sample.free - more, ..sample })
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
            let samples = || {
                self.ledger
                    .watch
                    .balances
                    .get(&id)
                    .into_iter()
                    .flatten()
                    .map(|(_, balance)| balance)
            };
            Device {
                run: 0,
                uuid: self.uuid(id),
                index: index_of(self.ledger, self.cards_here, device),
                name: device.name.clone(),
                total_bytes: device.total,
                peak_bytes: device.peak,
                held_bytes: device.held,
                fullest: samples().max_by_key(|sample| sample.used).map(balance),
                last: samples().next_back().map(balance),
            }
        };
        self.cards_in_order().into_iter().map(describe).collect()
    }

    pub(super) fn test_devices(&self, span: &Span) -> Vec<TestDevice> {
        let (watch, ended) = (&self.ledger.watch, span.ended.unwrap_or(self.ledger.now));
        let describe = |id: DeviceId| {
            let device = &self.ledger.devices[id];
            let figures = span.figures.get(&id).copied().unwrap_or_default();
            let Figures { before, peak, after, resident_peak, .. } = figures;
            let torch = |now| torch_use(now, figures.torch_peak);
            // A dead collector's last sample says nothing of later tests.
            let at = |time: Time| watch.balance_at(id, time).filter(|_| watch.is_fresh(time));
            TestDevice {
                device: self.uuid(id),
                before_bytes: before,
                peak_bytes: peak,
                after_bytes: if span.ended.is_some() { after } else { device.held },
                card_before: at(span.began).map(card_use),
                card_peak: at(ended)
                    .and(watch.fullest_within(id, span.began, ended))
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
