//! Buffers and caches for taking a stack. A thread borrows a set for one call.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicPtr, AtomicUsize};

use super::known::Known;
use super::known_lines::KnownLines;
use super::seen::Seen;
use super::unwind::Unwinding;
use super::{Bounds, PythonFrame, Snapshot};
use crate::cancellation;
use crate::loader::changes;

const SHELF: usize = 32;
/// What a slot holds while a thread has its set. No box has this address.
const LENT: *mut Workspace = ptr::without_provenance_mut(1);

thread_local! {
    /// A thread keeps to one place on the shelf, so that its set knows its stacks.
    static PLACE: Cell<Option<usize>> = const { Cell::new(None) };
}

#[derive(Default)]
pub struct Shared {
    shelf: [Slot; SHELF],
    threads: AtomicUsize,
    pub seen: Seen,
    /// Of the known stacks of all sets.
    pub(super) weight: AtomicUsize,
}

/// A cache line of its own. It is null until a thread first needs it.
#[derive(Default)]
#[repr(align(128))]
struct Slot(AtomicPtr<Workspace>);

#[derive(Default)]
pub struct Workspace {
    pub snapshot: Snapshot,
    /// The loader's stamp before the snapshot was last checked.
    stamp: Option<u64>,
    pub(super) known: Known,
    pub(super) lines: KnownLines,
    pub(super) unwinding: Unwinding,
}

impl Workspace {
    /// Empty if they cannot be read.
    pub fn python_frames(&self, bounds: Bounds) -> Vec<PythonFrame<'_>> {
        self.snapshot.python.as_ref().and_then(|python| python.frames(bounds)).unwrap_or_default()
    }
}

impl Shared {
    /// Call `Lease::catch_up` before the set is used.
    #[inline(always)]
    pub fn lease(&'static self) -> Lease {
        let place = PLACE.get().unwrap_or_else(|| self.threads.fetch_add(1, Relaxed) % SHELF);
        PLACE.set(Some(place));
        let (slot, taken) = (place..place + SHELF)
            .map(|index| &self.shelf[index % SHELF].0)
            .map(|slot| (slot, slot.swap(LENT, Acquire)))
            .find(|(_, taken)| *taken != LENT)
            .unzip();
        let taken = taken.and_then(ptr::NonNull::new);
        // SAFETY: the shelf holds boxes, and the swap made this one ours.
        let workspace = taken.map_or_else(fresh, |taken| unsafe { Box::from_raw(taken.as_ptr()) });
        Lease { shared: self, slot, workspace: ManuallyDrop::new(workspace) }
    }
}

#[cold]
#[inline(never)]
fn fresh() -> Box<Workspace> {
    Box::default()
}

#[cold]
#[inline(never)]
fn discard(mut workspace: Box<Workspace>, shared: &Shared) {
    workspace.known.forget(&shared.weight);
}

pub struct Lease {
    shared: &'static Shared,
    /// `None` if every set was lent out, so that this one serves for one call.
    slot: Option<&'static AtomicPtr<Workspace>>,
    workspace: ManuallyDrop<Box<Workspace>>,
}

impl Lease {
    /// Refreshes the set if there has been a sign of change.
    #[inline]
    pub fn catch_up(&mut self) -> &mut Self {
        if self.stamp.is_none() || self.stamp != changes::stamp() {
            self.refresh();
        }
        self
    }

    /// Asks the loader, under its lock, whether anything has changed. If so, no stack is known.
    #[cold]
    #[inline(never)]
    pub fn refresh(&mut self) {
        let _cancellation = cancellation::Postponed::now();
        self.stamp = changes::stamp();
        if self.snapshot.refresh() {
            self.workspace.known.forget(&self.shared.weight);
        }
    }
}

impl Drop for Lease {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the lease is not used again.
        let workspace = unsafe { ManuallyDrop::take(&mut self.workspace) };
        match self.slot {
            Some(slot) => slot.store(Box::into_raw(workspace), Release),
            None => discard(workspace, self.shared),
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
