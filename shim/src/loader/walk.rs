//! Visits the loaded objects under the loader's lock, which keeps each one mapped meanwhile.

use std::ffi::{c_int, c_void};

use super::{Object, fork_gate};

/// Changes whenever an object is loaded or unloaded.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Generation {
    pub loads: u64,
    pub unloads: u64,
}

pub fn generation() -> Generation {
    visit(|object| Some(object.generation())).unwrap_or_default()
}

/// Calls `visitor` on each object in load order, until it answers. It must not allocate: a fork
/// waits for it, and may already hold the allocator's locks.
pub fn visit<T>(mut visitor: impl FnMut(&Object) -> Option<T>) -> Option<T> {
    type Step<'a> = &'a mut dyn FnMut(&Object) -> bool;
    unsafe extern "C" fn each(info: *mut libc::dl_phdr_info, _: usize, step: *mut c_void) -> c_int {
        // SAFETY: the loader passes a valid entry, and `step` is the closure below.
        let (info, step) = unsafe { (&*info, &mut *step.cast::<Step>()) };
        step(&Object::new(info)).into()
    }
    let mut answer = None;
    let mut step: Step = &mut |object| {
        answer = visitor(object);
        answer.is_some()
    };
    fork_gate::enter();
    // SAFETY: `step` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut step).cast()) };
    fork_gate::leave();
    answer
}
