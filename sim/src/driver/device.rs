//! The devices that this process sees.

use super::context::{Context, Kind};
use super::reserve::Reserve;
use super::{Driver, Handle, Ordinal};
use crate::card::Card;
use crate::config;
use crate::machine::Place;
use crate::status::{Result, Status, valid};
use std::rc::Rc;

pub const MULTIPROCESSORS: i32 = 132;

pub struct Device {
    pub card: Card,
    pub capacity: u64,
    pub(super) context_bytes: u64,
    pub(super) primary: Handle,
    pub(super) graph_memory: Rc<Reserve>,
}

impl Driver {
    pub(super) fn add_device(&mut self, card: Card) {
        let capacity = self.account.machine.swept().capacity(card);
        let primary = Context::new(Kind::Primary, self.device_count(), self.next_id());
        self.devices.push(Device {
            card,
            capacity,
            context_bytes: config::context_bytes(capacity),
            primary: self.contexts.insert(primary),
            graph_memory: Reserve::new(self.account.empty_charge(Place::Card(card)), false, 0),
        });
    }

    pub fn device_count(&self) -> i32 {
        self.devices.len() as i32
    }

    pub fn device(&self, ordinal: Ordinal) -> Result<&Device> {
        self.devices.get(ordinal as usize).ok_or(Status::INVALID_DEVICE)
    }

    pub fn find_device(&self, wanted: impl Fn(Card) -> bool) -> Result<Ordinal> {
        let index = self.devices.iter().position(|device| wanted(device.card));
        Ok(index.ok_or(Status::INVALID_DEVICE)? as Ordinal)
    }

    /// A `CUdevice_attribute`, of a card with compute capability 9.0.
    pub fn device_attribute(&self, attribute: i32, ordinal: Ordinal) -> Result<i32> {
        let card = self.device(ordinal)?.card;
        valid((1..=161).contains(&attribute))?;
        Ok(match attribute {
            1..=3 | 111 => 1024,     // threads in a block; reserved shared memory
            4 => 64,                 // block depth
            5 | 11 => i32::MAX,      // grid width; pitch
            6 | 7 => 65535,          // grid height and depth
            8 => 48 << 10,           // shared memory in a block
            9 | 12 | 82 => 64 << 10, // constant memory; registers
            10 | 51 | 106 => 32,     // warp; pitch alignment; blocks on a multiprocessor
            13 | 36 => 2_000_000,    // clocks, in kHz
            14 | 30 => 512,          // texture and surface alignment
            16 => MULTIPROCESSORS,
            21..=29 | 42 | 43 | 45..=49 | 52..=74 | 77 => 32768, // texture and surface extents
            33 => card.pci_bus() as i32,
            37 => 5120,           // memory bus width
            38 => 50 << 20,       // L2 cache
            39 => 2048,           // threads on a multiprocessor
            40 | 87 => 2,         // copy engines; single to double precision
            75 => 9,              // compute capability
            81 | 97 => 227 << 10, // shared memory on a multiprocessor, and by opting in
            // Overlap, mapped host memory, unified addresses, priorities, caches and launches.
            15 | 19 | 31 | 41 | 78..=80 | 90 | 95 | 120 => 1,
            125 | 127 => 1, // IPC events; tensor maps
            // Managed and registered memory, VMM, pools, their descriptors, sparse and deferred
            // arrays, multicast, and VMM and pools on the host.
            83 | 89 | 91 | 99 | 102 | 103 | 112 | 115 | 119 | 121 | 132 | 141 | 142 | 144 | 145 => {
                1
            }
            _ => 0,
        })
    }
}
