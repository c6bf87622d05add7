//! Keeps one driver per process when two copies of this file are loaded.
//!
//! The NVML copy has the driver's soname. If it is loaded first, it answers to `libcuda.so.1` from
//! then on, while `libcuda.so` still loads the other copy. So every copy passes its driver calls to
//! the one that answers to the soname.

use crate::api::lookup::{gputrace_sim_build, gputrace_sim_version};
use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

static DISTANCE: AtomicUsize = AtomicUsize::new(0);

pub fn find() {
    // SAFETY: the names are terminated, and RTLD_NOLOAD runs no foreign code.
    let (version, build) = unsafe {
        let first = libc::dlopen(c"libcuda.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let symbol = |name: *const c_char| match first.is_null() {
            true => 0,
            false => libc::dlsym(first, name) as usize,
        };
        let found =
            (symbol(c"gputrace_sim_version".as_ptr()), symbol(c"gputrace_sim_build".as_ptr()));
        libc::dlerror();
        found
    };
    // A function and a variable at the same distance show that both copies have one layout.
    let distance = version.wrapping_sub(gputrace_sim_version as *const () as usize);
    if version != 0 && build.wrapping_sub(&raw const gputrace_sim_build as usize) == distance {
        DISTANCE.store(distance, Relaxed);
    }
}

/// The same function in the copy that acts as the driver, unless this copy does.
pub fn of(function: *const ()) -> Option<*const ()> {
    let distance = DISTANCE.load(Relaxed);
    (distance != 0).then(|| (function as usize).wrapping_add(distance) as *const ())
}
