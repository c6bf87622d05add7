//! Memory imported from a graphics API. It is on nobody's books, since no such API is simulated.

use super::allocation::Origin;
use super::array_shape::Shape;
use super::{Address, Driver, Handle};
use crate::machine::Place;
use crate::status::{Result, Status, require, valid};

const OPAQUE_DESCRIPTOR: u32 = 1;

pub struct External {
    pub context: Handle,
    bytes: u64,
}

impl Driver {
    /// Accepts any open descriptor, and closes it: a successful import takes it from the program.
    pub fn import_external(
        &mut self,
        handle_type: u32,
        descriptor: i32,
        bytes: u64,
    ) -> Result<Handle> {
        let context = self.current()?.owner;
        require(handle_type == OPAQUE_DESCRIPTOR, Status::NOT_SUPPORTED)?;
        valid(bytes > 0)?;
        // SAFETY: the caller has handed the descriptor over.
        valid(unsafe { libc::close(descriptor) } == 0)?;
        Ok(self.externals.insert(External { context, bytes }))
    }

    pub fn map_external_buffer(
        &mut self,
        external: Handle,
        offset: u64,
        bytes: u64,
    ) -> Result<Address> {
        let current = self.current()?;
        valid(bytes > 0 && offset.saturating_add(bytes) <= self.externals.get(external)?.bytes)?;
        let block = self.foreign_block(Place::Card(current.card), bytes)?;
        Ok(self.publish(block, Origin::External, Some(current.owner)))
    }

    pub fn map_external_array(
        &mut self,
        external: Handle,
        offset: u64,
        shape: Shape,
        levels: u32,
    ) -> Result<Handle> {
        let bytes = shape.bytes(shape.clamp_levels(levels))?;
        valid(offset.saturating_add(bytes) <= self.externals.get(external)?.bytes)?;
        self.add_array(shape, Some(levels), None)
    }

    pub fn destroy_external(&mut self, external: Handle) -> Result {
        self.externals.remove(external).map(drop)
    }
}
