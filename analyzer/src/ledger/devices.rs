//! GPUs, known by UUID, since each process numbers them its own way.

use std::ops::Deref;

use gputrace_format::{Card, CardSample, Driver, Location, Ordinal};

use super::{DeviceId, Table};
use crate::units::Bytes;

#[derive(Default)]
pub struct Devices {
    all: Table<DeviceId, Device>,
}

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
    /// What the GPU had in use beyond the run's allocations, when the driver last said.
    pub unbooked: i64,
}

impl Deref for Devices {
    type Target = Table<DeviceId, Device>;

    fn deref(&self) -> &Self::Target {
        &self.all
    }
}

impl Device {
    /// What is free if the run has `resident` there, and nothing else has changed since the driver
    /// last said.
    pub fn free_beside(&self, resident: Bytes) -> Bytes {
        self.total - resident - Bytes(self.unbooked.max(0) as u64)
    }
}

impl Devices {
    pub fn find(&self, uuid: [u8; 16]) -> Option<DeviceId> {
        self.all.iter().find(|(_, device)| device.uuid == uuid).map(|(id, _)| id)
    }

    #[cold]
    fn meet(&mut self, uuid: [u8; 16]) -> DeviceId {
        self.find(uuid).unwrap_or_else(|| self.all.push(Device { uuid, ..Device::default() }))
    }

    pub(super) fn meet_card(&mut self, card: &Card) {
        let id = self.meet(card.uuid);
        let device = &mut self.all[id];
        (device.index, device.is_slice) = (Some(card.index), card.is_slice);
        device.name.clone_from(&card.name);
    }

    pub(super) fn meet_sample(&mut self, sample: &CardSample) {
        let id = self.meet(sample.uuid);
        if self.all[id].total == Bytes::ZERO {
            self.all[id].total = Bytes(sample.total);
        }
    }

    /// Gives the process's devices, by ordinal.
    pub(super) fn meet_driver(&mut self, driver: &Driver) -> Vec<DeviceId> {
        let mut visible = driver.visible_devices.iter().flat_map(|list| list.split(','));
        let ordinals = driver.devices.iter().map(|described| {
            let id = self.meet(described.uuid);
            let device = &mut self.all[id];
            device.name.clone_from(&described.name);
            device.pci_bus_id.clone_from(&described.pci_bus_id);
            device.total = Bytes(described.total_bytes);
            let number = visible.next().and_then(|entry| entry.trim().parse().ok());
            device.visible_as = device.visible_as.or(number);
            id
        });
        ordinals.collect()
    }

    #[inline(always)]
    pub(super) fn at(&mut self, ordinals: &[DeviceId], Ordinal(ordinal): Ordinal) -> DeviceId {
        ordinals.get(ordinal as usize).copied().unwrap_or_else(|| self.meet([0; 16]))
    }

    /// `None` for host memory.
    #[inline(always)]
    pub(super) fn locate(&mut self, ordinals: &[DeviceId], location: Location) -> Option<DeviceId> {
        match (location, ordinals) {
            (Location::Host, _) => None,
            (Location::Device(ordinal), _) => Some(self.at(ordinals, ordinal)),
            (Location::Unknown, [only]) => Some(*only),
            (Location::Unknown, _) => Some(self.meet([0; 16])),
        }
    }

    /// Takes the driver's word for what is free, while the run has `resident` there.
    pub(super) fn note_free(&mut self, id: DeviceId, free: Bytes, resident: Bytes) {
        self.all[id].unbooked = (self.all[id].total - free).beyond(resident);
    }
}
