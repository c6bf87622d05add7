//! Virtual memory management: physical memory, address ranges and the mappings between them.

use super::allocation::{Allocation, Origin};
use super::block::Block;
use super::ipc::kind;
use super::location::{FILE_DESCRIPTOR, PINNED, Properties, check_exportable};
use super::multicast::Multicast;
use super::{Address, Driver, Handle, Width};
use crate::machine::{Hold, Usage};
use crate::mapping::Mapping;
use crate::status::{Result, Status, require, valid};
use std::rc::Rc;

pub const GRANULARITY: u64 = 2 << 20;

pub struct Reservation {
    bytes: u64,
    _mapping: Mapping,
}

/// What a `CUmemGenericAllocationHandle` names. It stays while it is mapped, so that a retain can
/// give the same handle back.
pub struct Generic {
    pub block: Rc<Block>,
    pub properties: Properties,
    pub multicast: Option<Multicast>,
    references: u32,
    mappings: u32,
}

pub fn is_granular(bytes: u64) -> bool {
    bytes.is_multiple_of(GRANULARITY)
}

impl Driver {
    pub fn granularity(&self, properties: Properties) -> Result<u64> {
        self.place(properties.location).map(|_| GRANULARITY)
    }

    pub fn reserve_addresses(
        &mut self,
        bytes: u64,
        alignment: u64,
        hint: Address,
    ) -> Result<Address> {
        valid(bytes > 0 && is_granular(bytes) && (alignment == 0 || alignment.is_power_of_two()))?;
        let alignment = alignment.max(GRANULARITY);
        let exact = Mapping::anonymous(hint, bytes).ok();
        let _mapping = match exact.filter(|it| it.start().is_multiple_of(alignment)) {
            Some(mapping) => mapping,
            None => Mapping::anonymous(0, bytes.saturating_add(alignment))?,
        };
        let start = _mapping.start().next_multiple_of(alignment);
        self.reservations.insert(start, Reservation { bytes, _mapping });
        Ok(start)
    }

    pub fn free_addresses(&mut self, start: Address, bytes: u64) -> Result {
        valid(self.reservations.get(&start).is_some_and(|it| it.bytes == bytes))?;
        valid(self.overlapping(start, bytes).is_none())?;
        self.reservations.remove(&start);
        Ok(())
    }

    pub fn create_physical(&mut self, bytes: u64, properties: Properties) -> Result<Handle> {
        valid(bytes > 0 && is_granular(bytes) && properties.allocation_type == PINNED)?;
        require(properties.handle_types <= FILE_DESCRIPTOR, Status::NOT_SUPPORTED)?;
        let place = self.place(properties.location)?;
        let block = self.new_block(place, Usage::allocated(bytes), Width::Bits64)?;
        Ok(self.add_generic(block, properties, None))
    }

    pub(super) fn add_generic(
        &mut self,
        block: Rc<Block>,
        properties: Properties,
        multicast: Option<Multicast>,
    ) -> Handle {
        self.generics.insert(Generic { block, properties, multicast, references: 1, mappings: 0 })
    }

    pub fn generic(&mut self, handle: Handle) -> Result<&mut Generic> {
        let generic = self.generics.value_mut(handle)?;
        valid(generic.references > 0).map(|()| generic)
    }

    pub fn release_generic(&mut self, handle: Handle) -> Result {
        self.generic(handle)?.references -= 1;
        self.drop_generic_if_unused(handle)
    }

    fn drop_generic_if_unused(&mut self, handle: Handle) -> Result {
        if let Generic { references: 0, mappings: 0, .. } = self.generics.value(handle)? {
            self.generics.remove(handle)?;
        }
        Ok(())
    }

    pub(super) fn generic_at(&self, address: Address) -> Result<Handle> {
        match self.containing(address)?.1.origin {
            Origin::Mapped { generic, .. } => Ok(generic),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    pub fn retain_generic(&mut self, address: Address) -> Result<Handle> {
        let handle = self.generic_at(address)?;
        self.generics.value_mut(handle)?.references += 1;
        Ok(handle)
    }

    fn check_reserved(&self, start: Address, bytes: u64) -> Result {
        valid(bytes > 0 && is_granular(start | bytes))?;
        let end = start.checked_add(bytes).ok_or(Status::INVALID_VALUE)?;
        // Neighbouring reservations count as one, since that is how a program grows a range.
        let mut reached = start;
        while reached < end {
            let around = self.reservations.range(..=reached).next_back();
            let next = around.map_or(0, |(first, reservation)| first + reservation.bytes);
            valid(next > reached)?;
            reached = next;
        }
        Ok(())
    }

    pub fn map(&mut self, start: Address, bytes: u64, offset: u64, handle: Handle) -> Result {
        self.check_reserved(start, bytes)?;
        valid(self.overlapping(start, bytes).is_none())?;
        let id = self.next_id();
        let generic = self.generic(handle)?;
        valid(bytes <= generic.block.bytes)?;
        require(offset == 0, Status::NOT_SUPPORTED)?;
        generic.mappings += 1;
        let (block, origin) =
            (generic.block.clone(), Origin::Mapped { generic: handle, access: 0 });
        self.allocations.insert(start, Allocation { origin, bytes, context: None, block, id });
        Ok(())
    }

    /// The starts of the mappings under a range, which must have no gap.
    pub(super) fn mappings_covering(&self, start: Address, bytes: u64) -> Result<Vec<Address>> {
        let (mut starts, mut reached) = (Vec::new(), start);
        while reached < start.saturating_add(bytes) {
            self.generic_at(reached)?;
            let (first, mapping) = self.containing(reached)?;
            starts.push(first);
            reached = first + mapping.bytes;
        }
        Ok(starts)
    }

    /// Unmaps any number of mappings, but no part of one.
    pub fn unmap(&mut self, start: Address, bytes: u64) -> Result {
        self.check_reserved(start, bytes)?;
        let splits = |edge| self.containing(edge).is_ok_and(|(first, _)| first != edge);
        valid(!splits(start) && !splits(start + bytes))?;
        for first in self.mappings_covering(start, bytes)? {
            let handle = self.generic_at(first)?;
            self.allocations.remove(&first);
            self.generics.value_mut(handle)?.mappings -= 1;
            self.drop_generic_if_unused(handle)?;
        }
        Ok(())
    }

    /// Access is remembered for the mapping as a whole, and never enforced.
    pub fn set_access(&mut self, start: Address, bytes: u64, flags: u64) -> Result {
        for first in self.mappings_covering(start, bytes)? {
            if let Some(Allocation { origin: Origin::Mapped { access, .. }, .. }) =
                self.allocations.get_mut(&first)
            {
                *access = flags;
            }
        }
        Ok(())
    }

    pub fn access(&self, address: Address) -> Result<u64> {
        match self.containing(address)?.1.origin {
            Origin::Mapped { access, .. } => Ok(access),
            _ => Err(Status::INVALID_VALUE),
        }
    }

    pub fn export_generic(&mut self, handle: Handle, handle_type: u32) -> Result<i32> {
        let generic = self.generic(handle)?;
        check_exportable(generic.properties.handle_types, handle_type)?;
        let Some(multicast) = &generic.multicast else {
            return generic.block.share(kind::PHYSICAL)?.descriptor();
        };
        let hold = generic.block.share(kind::MULTICAST)?;
        multicast.share_bindings(hold)?;
        hold.descriptor()
    }

    pub fn import_generic(&mut self, descriptor: i32, handle_type: u32) -> Result<Handle> {
        check_exportable(handle_type, handle_type)?;
        let hold = Hold::by_descriptor(&self.account, descriptor)?;
        valid(matches!(hold.share.kind, kind::PHYSICAL | kind::MULTICAST))?;
        let multicast = (hold.share.kind == kind::MULTICAST).then(Multicast::default);
        let pinned = Properties::pinned(self.location(hold.share.place())?);
        let block = self.imported_block(hold)?;
        Ok(self.add_generic(
            block,
            Properties { handle_types: FILE_DESCRIPTOR, ..pinned },
            multicast,
        ))
    }
}
