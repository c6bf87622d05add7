//! Multicast objects. They have no memory of their own, but keep what is bound to them alive.

use super::block::Block;
use super::ipc::kind;
use super::location::{Location, Properties};
use super::vmm::is_granular;
use super::{Address, Driver, Handle, Ordinal};
use crate::machine::{Hold, Place};
use crate::status::{Result, Status, valid};
use std::ops::Range;
use std::rc::Rc;

/// This process's part in the object. Nothing waits for the other members to join.
#[derive(Default)]
pub struct Multicast {
    bindings: Vec<Binding>,
}

struct Binding {
    device: Ordinal,
    range: Range<u64>,
    block: Rc<Block>,
}

impl Multicast {
    /// Once other processes can hold the object, they keep our bindings alive too.
    pub fn share_bindings(&self, object: &Hold) -> Result {
        for binding in &self.bindings {
            binding.block.share(kind::PHYSICAL)?.bind_to(Some(object.share.id));
        }
        Ok(())
    }
}

impl Driver {
    pub fn create_multicast(
        &mut self,
        devices: u32,
        bytes: u64,
        handle_types: u32,
    ) -> Result<Handle> {
        valid(devices > 0 && bytes > 0 && is_granular(bytes))?;
        let block = self.foreign_block(Place::Host, bytes)?;
        let properties = Properties { handle_types, ..Properties::pinned(Location::HOST) };
        Ok(self.add_generic(block, properties, Some(Multicast::default())))
    }

    fn multicast(&mut self, object: Handle) -> Result<&mut Multicast> {
        self.generic(object)?.multicast.as_mut().ok_or(Status::INVALID_VALUE)
    }

    pub fn add_multicast_device(&mut self, object: Handle, device: Ordinal) -> Result {
        self.multicast(object)?;
        self.device(device).map(drop)
    }

    /// Binds `bytes` of `memory`, from an offset in it. With no `device`, the memory's own is
    /// meant.
    pub fn bind_memory(
        &mut self,
        object: Handle,
        device: Option<Ordinal>,
        at: u64,
        memory: (Handle, u64),
        bytes: u64,
    ) -> Result {
        self.generic(memory.0)?;
        self.bind(object, device, at, memory, bytes)
    }

    pub fn bind_address(
        &mut self,
        object: Handle,
        device: Option<Ordinal>,
        at: u64,
        address: Address,
        bytes: u64,
    ) -> Result {
        valid(bytes > 0)?;
        for start in self.mappings_covering(address, bytes)? {
            let from = start.max(address);
            let to = (start + self.starting_at(start)?.bytes).min(address + bytes);
            let memory = (self.generic_at(start)?, from - start);
            self.bind(object, device, at.saturating_add(from - address), memory, to - from)?;
        }
        Ok(())
    }

    fn bind(
        &mut self,
        object: Handle,
        device: Option<Ordinal>,
        at: u64,
        (memory, offset): (Handle, u64),
        bytes: u64,
    ) -> Result {
        let memory = self.generics.value(memory)?;
        let (block, range) = (memory.block.clone(), at..at.saturating_add(bytes));
        let device = device.unwrap_or(memory.properties.location.id);
        valid(memory.multicast.is_none() && offset.saturating_add(bytes) <= block.bytes)?;
        self.device(device)?;
        let target = self.generic(object)?.block.clone();
        valid(bytes > 0 && is_granular(at | offset | bytes) && range.end <= target.bytes)?;
        let bindings = &mut self.multicast(object)?.bindings;
        let overlaps = |other: &Binding| other.range.start < range.end && at < other.range.end;
        valid(!bindings.iter().any(|other| other.device == device && overlaps(other)))?;
        if let Some(hold) = target.hold() {
            block.share(kind::PHYSICAL)?.bind_to(Some(hold.share.id));
        }
        bindings.push(Binding { device, range, block });
        Ok(())
    }

    pub fn unbind(&mut self, object: Handle, device: Ordinal, at: u64, bytes: u64) -> Result {
        let bindings = &mut self.multicast(object)?.bindings;
        let end = at.saturating_add(bytes);
        let covered =
            |it: &mut Binding| it.device == device && at <= it.range.start && it.range.end <= end;
        let removed: Vec<_> = bindings.extract_if(.., covered).collect();
        let unbound =
            |gone: &&Binding| !bindings.iter().any(|it| Rc::ptr_eq(&it.block, &gone.block));
        for hold in removed.iter().filter(unbound).filter_map(|gone| gone.block.hold()) {
            hold.bind_to(None);
        }
        valid(!removed.is_empty())
    }
}
