//! Sharing plain memory, pools and events with other processes.

use super::allocation::Origin;
use super::block::Block;
use super::event::SHAREABLE;
use super::location::{FILE_DESCRIPTOR, Properties, check_exportable};
use super::{Address, Driver, Handle};
use crate::machine::Hold;
use crate::status::{Result, Status, require, valid};

/// What a share is, so that an import call refuses another call's export.
pub(super) mod kind {
    pub const LINEAR: u64 = 1;
    pub const POOL: u64 = 2;
    pub const POOL_ALLOCATION: u64 = 3;
    pub const PHYSICAL: u64 = 4;
    pub const MULTICAST: u64 = 5;
}

/// `CUipcMemHandle`, `CUipcEventHandle` and `CUmemPoolPtrExportData`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Ticket {
    share: u64,
    pool_share: u64,
    exporter: u64,
    _unused: [u64; 5],
}

impl Ticket {
    fn new(block: &Block, kind: u64, pool_share: u64) -> Result<Self> {
        let (share, exporter) = (block.share(kind)?.share.id, std::process::id().into());
        Ok(Self { share, pool_share, exporter, ..Self::default() })
    }
}

impl Driver {
    pub fn export_linear(&self, address: Address) -> Result<Ticket> {
        let (_, allocation) = self.containing(address)?;
        valid(allocation.origin == Origin::Linear && !allocation.block.managed)?;
        Ticket::new(&allocation.block, kind::LINEAR, 0)
    }

    /// Opening again in one context gives the same address, and is counted.
    pub fn open_linear(&mut self, ticket: Ticket, flags: u32) -> Result<Address> {
        let context = Some(self.current()?.owner);
        valid(flags <= 1)?;
        require(ticket.exporter != u64::from(std::process::id()), Status::INVALID_CONTEXT)?;
        for (&address, allocation) in &mut self.allocations {
            if let Origin::Ipc { opens } = &mut allocation.origin
                && allocation.context == context
                && allocation.block.hold().is_some_and(|hold| hold.share.id == ticket.share)
            {
                *opens += 1;
                return Ok(address);
            }
        }
        let hold = Hold::by_id(&self.account, ticket.share)?;
        valid(hold.share.kind == kind::LINEAR)?;
        let block = self.imported_block(hold)?;
        Ok(self.publish(block, Origin::Ipc { opens: 1 }, context))
    }

    pub fn close_linear(&mut self, address: Address) -> Result {
        match self.allocations.get_mut(&address).map(|allocation| &mut allocation.origin) {
            Some(Origin::Ipc { opens: 1 }) => drop(self.allocations.remove(&address)),
            Some(Origin::Ipc { opens }) => *opens -= 1,
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }

    /// Work finishes inside the call that submits it, so the two processes have nothing to share.
    pub fn export_event(&self, event: Handle) -> Result<Ticket> {
        require(self.events.get(event)?.flags & SHAREABLE == SHAREABLE, Status::INVALID_HANDLE)?;
        Ok(Ticket { exporter: std::process::id().into(), ..Ticket::default() })
    }

    pub fn open_event(&mut self, ticket: Ticket) -> Result<Handle> {
        require(ticket.exporter != 0 && ticket.share == 0, Status::INVALID_HANDLE)?;
        self.create_event(SHAREABLE)
    }

    /// The descriptor only names the pool. Memory is shared one allocation at a time.
    pub fn export_pool(&mut self, pool: Handle, handle_type: u32) -> Result<i32> {
        self.pool_hold(pool, handle_type)?.descriptor()
    }

    fn pool_hold(&mut self, pool: Handle, handle_type: u32) -> Result<&Hold> {
        let basic = self.pools.value(pool)?.properties.basic;
        check_exportable(basic.handle_types, handle_type)?;
        let mut nothing = self.account.empty_charge(self.place(basic.location)?);
        Ok(match &mut self.pools.value_mut(pool)?.hold {
            Some(hold) => hold,
            none => none.insert(Hold::export(&mut nothing, 0, kind::POOL)?),
        })
    }

    pub fn import_pool(&mut self, descriptor: i32, handle_type: u32) -> Result<Handle> {
        check_exportable(handle_type, handle_type)?;
        let hold = Hold::by_descriptor(&self.account, descriptor)?;
        valid(hold.share.kind == kind::POOL)?;
        let pinned = Properties::pinned(self.location(hold.share.place())?);
        let handle =
            self.create_pool(Properties { handle_types: FILE_DESCRIPTOR, ..pinned }.into())?;
        let pool = self.pools.value_mut(handle)?;
        (pool.hold, pool.imported) = (Some(hold), true);
        Ok(handle)
    }

    pub fn export_pool_allocation(&mut self, address: Address) -> Result<Ticket> {
        let Origin::Pool(pool) = self.starting_at(address)?.origin else {
            return Err(Status::INVALID_VALUE);
        };
        let pool_share = self.pool_share(pool)?;
        Ticket::new(&self.starting_at(address)?.block, kind::POOL_ALLOCATION, pool_share)
    }

    pub fn import_pool_allocation(&mut self, pool: Handle, ticket: Ticket) -> Result<Address> {
        valid(self.pools.value(pool)?.imported && self.pool_share(pool)? == ticket.pool_share)?;
        let hold = Hold::by_id(&self.account, ticket.share)?;
        let block = self.imported_block(hold)?;
        Ok(self.publish(block, Origin::Pool(pool), None))
    }

    fn pool_share(&mut self, pool: Handle) -> Result<u64> {
        Ok(self.pool_hold(pool, FILE_DESCRIPTOR)?.share.id)
    }
}
