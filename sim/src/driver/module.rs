//! Modules and libraries. Any image loads, costs nothing, and has a kernel of every name.

use super::graph::KERNEL_NODE;
use super::{Driver, Handle};
use crate::status::Result;

impl Driver {
    pub fn load_library(&mut self) -> Handle {
        self.modules.insert(())
    }

    pub fn load_module(&mut self) -> Result<Handle> {
        self.current().map(|_| self.load_library())
    }

    pub fn unload_module(&mut self, module: Handle) -> Result {
        self.modules.remove(module)
    }

    /// A library, its module and all of their kernels share one handle.
    pub fn part_of_module(&self, module: Handle) -> Result<Handle> {
        self.modules.get(module).map(|()| module)
    }

    pub fn launch(&mut self, function: Handle, stream: Handle) -> Result {
        self.part_of_module(function)?;
        self.record_if_capturing(stream, KERNEL_NODE).map(drop)
    }
}
