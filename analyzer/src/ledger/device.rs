//! Cards, known by UUID, since each process numbers them its own way.

use gputrace_format::{Card, Driver, Ordinal, Place};

use super::{DeviceId, Ledger, ProcessId, Torch};
use crate::units::Bytes;

#[derive(Default)]
pub struct Device {
    /// Zero for a device that the driver would not name.
    pub uuid: [u8; 16],
    pub name: String,
    pub pci_bus_id: String,
    pub total: Bytes,
    /// From NVML.
    pub index: Option<u32>,
    /// What a process's `CUDA_VISIBLE_DEVICES` called it.
    pub visible_as: Option<u32>,
    pub is_slice: bool,
    /// The allocations of all of the run's processes.
    pub held: Bytes,
    pub peak: Bytes,
    /// The part of `held` that may or may not be on the card.
    pub managed: Bytes,
    pub torch: Torch,
}

pub fn uuid_text(uuid: [u8; 16], is_slice: bool) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(uuid));
    let groups = [0..8, 8..12, 12..16, 16..20, 20..32].map(|range| &hex[range]);
    format!("{}-{}", if is_slice { "MIG" } else { "GPU" }, groups.join("-"))
}

pub fn uuid_from_text(text: &str) -> Option<[u8; 16]> {
    let hex = text.split_once('-')?.1.replace('-', "");
    u128::from_str_radix(&hex, 16).ok().map(u128::to_be_bytes)
}

impl Ledger {
    pub(super) fn device(&mut self, uuid: [u8; 16]) -> DeviceId {
        let known = self.devices.iter().find(|(_, device)| device.uuid == uuid).map(|(id, _)| id);
        known.unwrap_or_else(|| self.devices.push(Device { uuid, ..Device::default() }))
    }

    pub(super) fn meet_card(&mut self, card: &Card) {
        let id = self.device(card.uuid);
        let device = &mut self.devices[id];
        (device.index, device.is_slice) = (Some(card.index), card.is_slice);
        device.name.clone_from(&card.name);
    }

    pub(super) fn meet_driver(&mut self, process: ProcessId, driver: &Driver) {
        self.simulated |= driver.simulated;
        let visible: Vec<_> =
            driver.visible_devices.iter().flat_map(|list| list.split(',')).collect();
        self.processes[process].ordinals.clear();
        for (ordinal, described) in driver.devices.iter().enumerate() {
            let id = self.device(described.uuid);
            self.processes[process].ordinals.push(id);
            let device = &mut self.devices[id];
            device.name.clone_from(&described.name);
            device.pci_bus_id.clone_from(&described.pci_bus_id);
            device.total = Bytes(described.total_bytes);
            let number = visible.get(ordinal).and_then(|entry| entry.trim().parse().ok());
            device.visible_as = device.visible_as.or(number);
        }
    }

    pub(super) fn device_at(&mut self, process: ProcessId, Ordinal(ordinal): Ordinal) -> DeviceId {
        let known = self.processes[process].ordinals.get(ordinal as usize).copied();
        known.unwrap_or_else(|| self.device([0; 16]))
    }

    /// `None` for host memory.
    pub(super) fn locate(&mut self, process: ProcessId, place: Place) -> Option<DeviceId> {
        match (place, &self.processes[process].ordinals[..]) {
            (Place::Host, _) => None,
            (Place::Device(ordinal), _) => Some(self.device_at(process, ordinal)),
            (Place::Unknown, [only]) => Some(*only),
            (Place::Unknown, _) => Some(self.device([0; 16])),
        }
    }
}
