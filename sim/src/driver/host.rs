//! Pinned host memory.

use super::allocation::{Allocation, Origin};
use super::{Address, Driver, Width};
use crate::machine::{Place, Usage};
use crate::status::{Result, Status, require, valid};

impl Driver {
    pub fn alloc_host(&mut self, bytes: u64, flags: u32, width: Width) -> Result<Address> {
        let owner = self.current()?.owner;
        valid(flags < 8)?;
        self.forbid_during_capture()?;
        if bytes == 0 {
            return Ok(0);
        }
        let block = self.new_block(Place::Host, Usage::allocated(bytes), width)?;
        Ok(self.publish(block, Origin::Host { flags }, Some(owner)))
    }

    pub fn free_host(&mut self, address: Address) -> Result {
        if address != 0 {
            valid(matches!(self.starting_at(address)?.origin, Origin::Host { .. }))?;
            self.forbid_during_capture()?;
            self.allocations.remove(&address);
        }
        Ok(())
    }

    pub fn register_host(&mut self, address: Address, bytes: u64, flags: u32) -> Result {
        let context = Some(self.current()?.owner);
        valid(address != 0 && bytes > 0 && flags < 16 && address.checked_add(bytes).is_some())?;
        match self.overlapping(address, bytes).map(|(_, other)| other.origin) {
            Some(Origin::Registered { .. }) => return Err(Status::HOST_MEMORY_ALREADY_REGISTERED),
            other => valid(other.is_none())?,
        }
        let block = self.new_block(Place::Host, Usage::allocated(bytes), Width::Bits64)?;
        let (origin, id) = (Origin::Registered { flags }, self.next_id());
        self.allocations.insert(address, Allocation { origin, bytes, context, block, id });
        Ok(())
    }

    pub fn unregister_host(&mut self, address: Address) -> Result {
        valid(address != 0)?;
        let origin = self.starting_at(address).map(|allocation| allocation.origin);
        let registered = matches!(origin, Ok(Origin::Registered { .. }));
        require(registered, Status::HOST_MEMORY_NOT_REGISTERED)?;
        self.allocations.remove(&address);
        Ok(())
    }

    pub fn host_flags(&self, address: Address) -> Result<u32> {
        match self.containing(address)?.1.origin {
            Origin::Host { flags } | Origin::Registered { flags } => Ok(flags),
            _ => Err(Status::INVALID_VALUE),
        }
    }
}
