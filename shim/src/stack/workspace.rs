//! Buffers and caches for taking a stack. A thread borrows a set for one call.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::known::Known;
use super::seen::Seen;
use super::unwind::Unwinding;
use super::{Bounds, PythonFrame, Snapshot};
use crate::loader::changes;

const SHELF: usize = 32;

thread_local! {
    /// A thread keeps to one place on the shelf, so that its set knows its stacks.
    static PLACE: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct Shared {
    shelf: [Place; SHELF],
    threads: AtomicUsize,
    pub(super) seen: Seen,
    /// Of the known stacks of all sets.
    pub(super) weight: AtomicUsize,
}

/// A cache line of its own.
#[derive(Default)]
#[repr(align(128))]
struct Place(AtomicPtr<Workspace>);

#[derive(Default)]
pub struct Workspace {
    pub snapshot: Snapshot,
    /// The loader's stamp before the snapshot was last checked.
    stamp: Option<u64>,
    pub(super) known: Known,
    pub(super) unwinding: Unwinding,
    pub(super) python: Vec<PythonFrame>,
}

impl Workspace {
    pub fn python_frames(&mut self, bounds: Bounds) -> Option<&[PythonFrame]> {
        self.python.clear();
        self.snapshot.python.as_ref()?.frames(bounds, &mut self.python)?;
        Some(&self.python)
    }
}

impl Shared {
    #[inline]
    pub fn lease(&'static self) -> Lease {
        let place = PLACE.get().unwrap_or_else(|| self.threads.fetch_add(1, Relaxed) % SHELF);
        PLACE.set(Some(place));
        // Only when there are more threads than places is another's worth taking.
        let reach = if self.threads.load(Relaxed) > SHELF { SHELF } else { 1 };
        let mut stocked = self.from(place).take(reach).filter(|slot| !slot.load(Relaxed).is_null());
        let taken = stocked.find_map(|slot| ptr::NonNull::new(slot.swap(ptr::null_mut(), Acquire)));
        // SAFETY: the shelf holds boxes, and the swap made this one ours.
        let workspace = taken.map_or_else(fresh, |taken| unsafe { Box::from_raw(taken.as_ptr()) });
        let mut lease = Lease { shared: self, place, workspace: ManuallyDrop::new(workspace) };
        if lease.stamp.is_none() || lease.stamp != changes::stamp() {
            lease.refresh();
        }
        lease
    }

    fn from(&self, place: usize) -> impl Iterator<Item = &AtomicPtr<Workspace>> {
        (place..place + SHELF).map(|index| &self.shelf[index % SHELF].0)
    }
}

#[cold]
fn fresh() -> Box<Workspace> {
    Box::default()
}

pub struct Lease {
    shared: &'static Shared,
    place: usize,
    workspace: ManuallyDrop<Box<Workspace>>,
}

impl Lease {
    /// Asks the loader, under its lock, whether anything has changed. If so, no stack is known.
    #[cold]
    pub fn refresh(&mut self) {
        self.stamp = changes::stamp();
        if self.snapshot.refresh() {
            self.workspace.known.forget(&self.shared.weight);
        }
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        let pointer = &raw mut **self.workspace;
        let shelve = |slot: &AtomicPtr<_>| {
            slot.compare_exchange(ptr::null_mut(), pointer, AcqRel, Relaxed).is_ok()
        };
        if !self.shared.from(self.place).any(shelve) {
            self.workspace.known.forget(&self.shared.weight);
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
