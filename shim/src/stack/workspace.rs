//! Buffers and caches for taking a stack. A thread borrows a set for one call.

use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use framehop::{CacheNative, MayAllocateDuringUnwind};

use super::seen::Seen;
use super::{Bounds, PythonFrame, Snapshot};

const SHELF: usize = 32;

#[derive(Default)]
pub struct Shared {
    /// Only as many sets exist as threads were ever at work at once.
    shelf: [AtomicPtr<Workspace>; SHELF],
    pub(super) seen: Seen,
}

#[derive(Default)]
pub struct Workspace {
    pub snapshot: Snapshot,
    pub(super) rules: CacheNative<MayAllocateDuringUnwind>,
    pub(super) native: Vec<NativeFrame>,
    pub(super) python: Vec<PythonFrame>,
}

pub(super) struct NativeFrame {
    /// Within the calling instruction.
    pub address: u64,
    /// The frame's locals lie below this.
    pub top: u64,
}

impl Workspace {
    pub fn python_frames(&mut self, bounds: Bounds) -> Option<&[PythonFrame]> {
        self.python.clear();
        self.snapshot.python.as_ref()?.frames(bounds, &mut self.python)?;
        Some(&self.python)
    }
}

impl Shared {
    pub fn lease(&'static self) -> Lease {
        let mut stocked = self.shelf.iter().filter(|slot| !slot.load(Relaxed).is_null());
        let taken = stocked.find_map(|slot| ptr::NonNull::new(slot.swap(ptr::null_mut(), Acquire)));
        // SAFETY: the shelf holds boxes, and the swap made this one ours.
        let mut workspace =
            taken.map_or_else(Box::default, |taken| unsafe { Box::from_raw(taken.as_ptr()) });
        workspace.snapshot.refresh();
        Lease { shared: self, workspace: ManuallyDrop::new(workspace) }
    }
}

pub struct Lease {
    shared: &'static Shared,
    workspace: ManuallyDrop<Box<Workspace>>,
}

impl Drop for Lease {
    fn drop(&mut self) {
        let pointer = &raw mut **self.workspace;
        let shelve = |slot: &AtomicPtr<_>| {
            slot.compare_exchange(ptr::null_mut(), pointer, AcqRel, Relaxed).is_ok()
        };
        if !self.shared.shelf.iter().any(shelve) {
            // SAFETY: the shelf did not take it, and the lease is not used again.
            unsafe { ManuallyDrop::drop(&mut self.workspace) };
        }
    }
}

impl Deref for Lease {
    type Target = Workspace;

    fn deref(&self) -> &Workspace {
        &self.workspace
    }
}

impl DerefMut for Lease {
    fn deref_mut(&mut self) -> &mut Workspace {
        &mut self.workspace
    }
}
