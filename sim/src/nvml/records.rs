//! NVML's structures.

use crate::card::Card;
use crate::machine::Tables;

#[repr(C)]
pub struct Memory {
    total: u64,
    free: u64,
    used: u64,
}

impl Memory {
    pub fn of(tables: &Tables, card: Card) -> Self {
        Self { total: tables.capacity(card), free: tables.free(card), used: tables.used(card) }
    }
}

#[repr(C)]
pub struct MemoryV2 {
    version: u32,
    total: u64,
    reserved: u64,
    free: u64,
    used: u64,
}

impl MemoryV2 {
    pub const VERSION: u32 = 2 << 24 | size_of::<Self>() as u32;
}

impl From<Memory> for MemoryV2 {
    fn from(Memory { total, free, used }: Memory) -> Self {
        Self { version: Self::VERSION, total, reserved: 0, free, used }
    }
}

#[repr(C)]
pub struct PciInfo {
    short_bus_id: [u8; 16],
    domain: u32,
    bus: u32,
    device: u32,
    device_id: u32,
    subsystem_id: u32,
    bus_id: [u8; 32],
}

impl PciInfo {
    pub fn of(card: Card) -> Self {
        fn padded<const N: usize>(text: &str) -> [u8; N] {
            std::array::from_fn(|index| text.as_bytes().get(index).copied().unwrap_or(0))
        }
        Self {
            short_bus_id: padded(&card.pci_bus_id()),
            domain: 0,
            bus: card.pci_bus(),
            device: 0,
            device_id: 0,
            subsystem_id: 0,
            bus_id: padded(&format!("0000{}", card.pci_bus_id())),
        }
    }
}

#[repr(C)]
pub struct ProcessV1 {
    pid: u32,
    used: u64,
}

impl From<(u32, u64)> for ProcessV1 {
    fn from((pid, used): (u32, u64)) -> Self {
        Self { pid, used }
    }
}

#[repr(C)]
pub struct Process {
    basic: ProcessV1,
    /// All ones, outside MIG.
    instance_ids: [u32; 2],
}

impl From<(u32, u64)> for Process {
    fn from(figures: (u32, u64)) -> Self {
        Self { basic: figures.into(), instance_ids: [u32::MAX; 2] }
    }
}
