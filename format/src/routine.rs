//! The few kinds of record that make up nearly all of a log, in half the room of a [`Record`].
//!
//! One thread decodes a run and another keeps the books. These pass between the two with less copying,
//! and with nothing to drop.
//!
//! [`Record`]: crate::Record

use crate::{Key, Kind, Location, Memory, Ordinal, Origin, StackId};

/// Each variant stands for the [`Memory`] of its name. An `Origin` is taken apart to save its padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Routine {
    /// Of a pointer on a device, which ends with its context and comes from no pool.
    Allocate {
        address: u64,
        bytes: u64,
        context: u64,
        stack: StackId,
        thread: u32,
        device: u8,
        kind: Kind,
    },
    /// Of a pointer.
    Release {
        address: u64,
    },
    Tensor {
        address: u64,
        bytes: u64,
        stack: StackId,
        thread: u32,
        device: u8,
    },
    TensorEnd {
        address: u64,
    },
    Folded {
        count: u64,
        stack: StackId,
        thread: u32,
        device: u8,
    },
}

impl Routine {
    #[inline]
    pub fn memory(self) -> Memory {
        let ordinal = |device: u8| Ordinal(device.into());
        match self {
            Self::Allocate { address, bytes, context, stack, thread, device, kind } => {
                Memory::Allocate {
                    key: Key::Pointer(address),
                    bytes,
                    kind,
                    place: Location::Device(ordinal(device)),
                    context: Some(context),
                    pool: None,
                    origin: Origin { thread, stack },
                }
            }
            Self::Release { address } => Memory::Release { key: Key::Pointer(address) },
            Self::Tensor { address, bytes, stack, thread, device } => Memory::Tensor {
                address,
                bytes,
                device: ordinal(device),
                origin: Origin { thread, stack },
            },
            Self::TensorEnd { address } => Memory::TensorEnd { address },
            Self::Folded { count, stack, thread, device } => {
                Memory::Folded { count, device: ordinal(device), origin: Origin { thread, stack } }
            }
        }
    }

    /// The reverse of `memory`.
    pub fn of(memory: &Memory) -> Option<Self> {
        Some(match *memory {
            Memory::Allocate {
                key: Key::Pointer(address),
                bytes,
                kind,
                place: Location::Device(device),
                context: Some(context),
                pool: None,
                origin: Origin { thread, stack },
            } => {
                let device = device.0.try_into().ok()?;
                Self::Allocate { address, bytes, context, stack, thread, device, kind }
            }
            Memory::Release { key: Key::Pointer(address) } => Self::Release { address },
            Memory::Tensor { address, bytes, device, origin: Origin { thread, stack } } => {
                Self::Tensor { address, bytes, stack, thread, device: device.0.try_into().ok()? }
            }
            Memory::TensorEnd { address } => Self::TensorEnd { address },
            Memory::Folded { count, device, origin: Origin { thread, stack } } => {
                Self::Folded { count, stack, thread, device: device.0.try_into().ok()? }
            }
            _ => return None,
        })
    }
}
