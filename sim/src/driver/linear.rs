//! Plain, pitched and managed memory.

use super::allocation::Origin;
use super::{Address, Driver, Width};
use crate::machine::{Place, Usage};
use crate::status::{Result, Status, require, valid};

const PITCH_ALIGNMENT: u64 = 512;

impl Driver {
    pub fn alloc(&mut self, bytes: u64, width: Width) -> Result<Address> {
        self.alloc_linear(Usage::allocated(bytes), width)
    }

    /// Gives the address and the pitch.
    pub fn alloc_pitched(
        &mut self,
        row: u64,
        rows: u64,
        element: u32,
        width: Width,
    ) -> Result<(Address, u64)> {
        valid(matches!(element, 4 | 8 | 16))?;
        let pitch = row.checked_next_multiple_of(PITCH_ALIGNMENT).ok_or(Status::INVALID_VALUE)?;
        Ok((self.alloc(pitch.saturating_mul(rows), width)?, pitch))
    }

    pub fn alloc_managed(&mut self, bytes: u64, flags: u32) -> Result<Address> {
        valid(matches!(flags, 1 | 2))?;
        self.alloc_linear(Usage::managed(bytes), Width::Bits64)
    }

    fn alloc_linear(&mut self, usage: Usage, width: Width) -> Result<Address> {
        let current = self.current()?;
        require(current.is_narrow == (width == Width::Bits32), Status::INVALID_CONTEXT)?;
        valid(usage.allocated > 0)?;
        self.forbid_during_capture()?;
        let block = self.new_block(Place::Card(current.card), usage, width)?;
        Ok(self.publish(block, Origin::Linear, Some(current.owner)))
    }

    pub fn free(&mut self, address: Address) -> Result {
        if address != 0 {
            self.forbid_during_capture()?;
        }
        let origin = self.starting_at(address).map(|allocation| allocation.origin);
        self.free_now(address)?;
        // This free synchronizes.
        if let Ok(Origin::Pool(_)) = origin {
            self.release_pools_to_threshold();
        }
        Ok(())
    }

    pub(super) fn free_now(&mut self, address: Address) -> Result {
        if address != 0 {
            let origin = self.starting_at(address)?.origin;
            valid(matches!(
                origin,
                Origin::Linear | Origin::Pool(_) | Origin::Graph | Origin::External
            ))?;
            self.allocations.remove(&address);
        }
        Ok(())
    }

    /// Gives the free and the total bytes of the current card.
    pub fn memory_info(&self) -> Result<(u64, u64)> {
        let card = self.current()?.card;
        let tables = self.account.machine.swept();
        Ok((tables.free(card), tables.capacity(card)))
    }
}
