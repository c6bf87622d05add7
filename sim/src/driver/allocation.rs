//! The address ranges that the driver knows.

use super::block::Block;
use super::{Address, Driver, Handle};
use crate::status::{Result, Status};
use std::rc::Rc;

/// How a range came to be, which decides what may free it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// Plain, pitched or managed.
    Linear,
    Host {
        flags: u32,
    },
    Registered {
        flags: u32,
    },
    Pool(Handle),
    Graph,
    Mapped {
        generic: Handle,
        access: u64,
    },
    Ipc {
        opens: u32,
    },
    External,
}

pub struct Allocation {
    pub origin: Origin,
    pub bytes: u64,
    /// The context whose end frees it.
    pub context: Option<Handle>,
    pub block: Rc<Block>,
    pub id: u64,
}

impl Driver {
    /// Makes a whole block known at its own address.
    pub(super) fn publish(
        &mut self,
        block: Rc<Block>,
        origin: Origin,
        context: Option<Handle>,
    ) -> Address {
        let (address, id) = (block.address(), self.next_id());
        self.allocations
            .insert(address, Allocation { origin, bytes: block.bytes, context, block, id });
        address
    }

    pub(super) fn starting_at(&self, address: Address) -> Result<&Allocation> {
        self.allocations.get(&address).ok_or(Status::INVALID_VALUE)
    }

    pub(super) fn containing(&self, address: Address) -> Result<(Address, &Allocation)> {
        self.overlapping(address, 1).ok_or(Status::INVALID_VALUE)
    }

    pub(super) fn overlapping(
        &self,
        address: Address,
        bytes: u64,
    ) -> Option<(Address, &Allocation)> {
        let (&start, last) = self.allocations.range(..address.saturating_add(bytes)).next_back()?;
        (start + last.bytes > address).then_some((start, last))
    }

    pub fn address_range(&self, address: Address) -> Result<(Address, u64)> {
        let (start, allocation) = self.containing(address).or(Err(Status::NOT_FOUND))?;
        Ok((start, allocation.bytes))
    }
}
