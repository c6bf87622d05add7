//! What a library's handle points to.

use std::sync::atomic::{AtomicI32, AtomicU64, Ordering::Relaxed};

use crate::args::{Handle, Object, Pointer};
use crate::context::enter_context;
use crate::launch::launch_in;
use crate::status::Result;

/// A mode that a program sets and reads back. Each starts as 0, its documented default.
#[derive(Clone, Copy)]
pub enum Mode {
    Math,
    Pointer,
    Atomics,
    Multiprocessors,
}

#[repr(C)]
pub struct State {
    /// A call that we lack takes this handle to the real library, which should find nothing in it.
    blank: [u8; 4096],
    stream: AtomicU64,
    modes: [AtomicI32; 4],
}

pub type Session = Object<State>;

impl Session {
    /// As in the real libraries, this makes the device's context.
    pub fn open(out: Pointer<Self>) -> Result {
        enter_context()?;
        Self::create(out, State { blank: [0; 4096], stream: 0.into(), modes: Default::default() })
    }

    pub fn set_stream(&self, stream: Handle) -> Result {
        self.get().map(|state| state.stream.store(stream, Relaxed))
    }

    pub fn stream(&self) -> Result<Handle> {
        Ok(self.get()?.stream.load(Relaxed))
    }

    pub fn set_mode(&self, mode: Mode, value: i32) -> Result {
        self.get().map(|state| state.modes[mode as usize].store(value, Relaxed))
    }

    pub fn mode(&self, mode: Mode) -> Result<i32> {
        Ok(self.get()?.modes[mode as usize].load(Relaxed))
    }

    pub fn compute(&self) -> Result {
        launch_in(self.stream()?)
    }
}
