//! Contexts, and what their end frees.

use super::{Driver, Handle, Ordinal, thread};
use crate::card::Card;
use crate::machine::{Charge, Place, Usage};
use crate::status::{Result, Status, require};

/// By `CUlimit`. Changing one costs no memory here.
const DEFAULT_LIMITS: [u64; 7] = [1024, 1 << 20, 8 << 20, 2, 2048, 64, 0];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Primary,
    Created,
    /// A view of the primary context, which owns whatever is made in it.
    Green,
}

pub struct Context {
    pub kind: Kind,
    pub device: Ordinal,
    pub id: u64,
    pub flags: u32,
    /// Made by the first version of the call, for the allocations with 32-bit addresses.
    pub is_narrow: bool,
    pub references: u32,
    pub limits: [u64; 7],
    /// Present while the context is active.
    pub charge: Option<Charge>,
}

impl Context {
    pub fn new(kind: Kind, device: Ordinal, id: u64) -> Self {
        Self {
            kind,
            device,
            id,
            flags: 0,
            is_narrow: false,
            references: 0,
            limits: DEFAULT_LIMITS,
            charge: None,
        }
    }
}

/// An active context.
#[derive(Clone, Copy)]
pub struct Active {
    pub handle: Handle,
    pub owner: Handle,
    pub device: Ordinal,
    pub card: Card,
    pub is_narrow: bool,
}

impl Driver {
    pub fn current(&self) -> Result<Active> {
        let handle = thread::top_context().ok_or(Status::INVALID_CONTEXT)?;
        self.active(handle).or(Err(Status::CONTEXT_IS_DESTROYED))
    }

    pub(super) fn active(&self, handle: Handle) -> Result<Active> {
        let context = self.contexts.get(handle).or(Err(Status::INVALID_CONTEXT))?;
        let device = self.device(context.device)?;
        let owner = if context.kind == Kind::Green { device.primary } else { handle };
        require(self.contexts.get(owner)?.charge.is_some(), Status::CONTEXT_IS_DESTROYED)?;
        Ok(Active {
            handle,
            owner,
            device: context.device,
            card: device.card,
            is_narrow: context.is_narrow,
        })
    }

    /// Null means the current context.
    pub fn context(&mut self, handle: Handle) -> Result<&mut Context> {
        let handle = if handle == 0 { thread::top_context().unwrap_or(0) } else { handle };
        self.contexts.get_mut(handle).or(Err(Status::INVALID_CONTEXT))
    }

    pub(super) fn context_charge(&self, ordinal: Ordinal) -> Result<Charge> {
        let device = self.device(ordinal)?;
        self.account.charge(Place::Card(device.card), Usage::context(device.context_bytes))
    }

    pub fn create_context(&mut self, flags: u32, device: Ordinal) -> Result<Handle> {
        let charge = Some(self.context_charge(device)?);
        let blank = Context::new(Kind::Created, device, self.next_id());
        let handle = self.contexts.insert(Context { flags, references: 1, charge, ..blank });
        thread::push_context(handle).inspect_err(|_| drop(self.contexts.remove(handle)))?;
        Ok(handle)
    }

    pub fn destroy_context(&mut self, handle: Handle) -> Result {
        require(handle != 0, Status::INVALID_VALUE)?;
        require(self.context(handle)?.kind == Kind::Created, Status::INVALID_CONTEXT)?;
        self.deactivate(handle)?;
        if thread::top_context() == Some(handle) {
            thread::pop_context();
        }
        self.contexts.remove(handle).map(drop)
    }

    pub fn attach_context(&mut self) -> Result<Handle> {
        let handle = self.current()?.handle;
        let context = self.context(handle)?;
        context.references += u32::from(context.kind == Kind::Created);
        Ok(handle)
    }

    pub fn detach_context(&mut self, handle: Handle) -> Result {
        require(self.current()?.handle == handle, Status::INVALID_CONTEXT)?;
        let context = self.context(handle)?;
        if context.kind != Kind::Created {
            return Ok(());
        }
        context.references -= 1;
        if context.references == 0 { self.destroy_context(handle) } else { Ok(()) }
    }

    /// VMM, pool and graph memory belong to no context, and stay.
    pub(super) fn deactivate(&mut self, handle: Handle) -> Result {
        self.allocations.retain(|_, allocation| allocation.context != Some(handle));
        self.arrays.remove_where(|array| array.context == handle);
        self.streams.remove_where(|stream| stream.context.owner == handle);
        self.events.remove_where(|event| event.context == handle);
        self.externals.remove_where(|external| external.context == handle);
        self.captures.retain(|capture| capture.context != handle);
        let context = self.context(handle)?;
        (context.charge, context.limits) = (None, DEFAULT_LIMITS);
        Ok(())
    }

    pub fn push_context(&mut self, handle: Handle) -> Result {
        require(handle != 0, Status::INVALID_VALUE)?;
        self.context(handle)?;
        thread::push_context(handle)
    }

    pub fn set_context(&mut self, handle: Handle) -> Result {
        if handle != 0 {
            self.context(handle)?;
        }
        thread::pop_context();
        if handle == 0 { Ok(()) } else { thread::push_context(handle) }
    }

    pub fn limit(&mut self, limit: u32) -> Result<&mut u64> {
        let limits = &mut self.context(self.current()?.owner)?.limits;
        limits.get_mut(limit as usize).ok_or(Status::UNSUPPORTED_LIMIT)
    }

    pub fn synchronize_context(&mut self, handle: Handle) -> Result {
        let owner = if handle == 0 { self.current()? } else { self.active(handle)? }.owner;
        self.invalidate_captures(|it| it.context == owner, Status::STREAM_CAPTURE_UNSUPPORTED)?;
        self.release_pools_to_threshold();
        Ok(())
    }
}
