//! Primary contexts, and the green contexts that borrow them.

use super::context::{Context, Kind};
use super::{Driver, Handle, Ordinal};
use crate::status::{Result, Status, require};

impl Driver {
    pub fn primary(&mut self, device: Ordinal) -> Result<&mut Context> {
        self.context(self.device(device)?.primary)
    }

    pub fn retain_primary(&mut self, device: Ordinal) -> Result<Handle> {
        if self.primary(device)?.charge.is_none() {
            self.primary(device)?.charge = Some(self.context_charge(device)?);
        }
        self.primary(device)?.references += 1;
        Ok(self.device(device)?.primary)
    }

    pub fn release_primary(&mut self, device: Ordinal) -> Result {
        let primary = self.primary(device)?;
        primary.references = primary.references.checked_sub(1).ok_or(Status::INVALID_CONTEXT)?;
        if primary.references == 0 { self.reset_primary(device) } else { Ok(()) }
    }

    /// The references stay, and the next retain makes the context active again.
    pub fn reset_primary(&mut self, device: Ordinal) -> Result {
        self.deactivate(self.device(device)?.primary)
    }

    pub fn create_green_context(&mut self, device: Ordinal) -> Result<Handle> {
        self.retain_primary(device)?;
        let context = Context::new(Kind::Green, device, self.next_id());
        Ok(self.contexts.insert(context))
    }

    /// A green context's handle is also its `CUcontext`.
    pub fn green_context(&self, handle: Handle) -> Result<Handle> {
        let green = self.contexts.get(handle).is_ok_and(|context| context.kind == Kind::Green);
        require(green, Status::INVALID_CONTEXT).map(|()| handle)
    }

    pub fn destroy_green_context(&mut self, handle: Handle) -> Result {
        let device = self.contexts.remove(self.green_context(handle)?)?.device;
        self.release_primary(device)
    }
}
