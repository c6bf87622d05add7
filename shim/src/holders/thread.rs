//! Starts a thread that the program's signals never reach.

use std::ffi::c_void;
use std::mem::{MaybeUninit, transmute};
use std::ptr::null_mut;

/// Enough for a thread that runs no Python. The libraries' thread-local data comes out of it too.
pub const SMALL_STACK: usize = 1 << 20;

pub type Body = extern "C-unwind" fn(*mut c_void) -> *mut c_void;

/// Whether it has started. The standard library's threads abort when CPython ends one.
pub fn start(body: Body, argument: *mut c_void, stack: Option<usize>) -> bool {
    let (mut all, mut before) = (MaybeUninit::uninit(), MaybeUninit::uninit());
    let (mut attributes, mut thread) = (MaybeUninit::uninit(), 0);
    // SAFETY: each structure is filled before it is read. The two kinds of function are called alike.
    unsafe {
        let body = transmute::<Body, extern "C" fn(*mut c_void) -> *mut c_void>(body);
        libc::pthread_attr_init(attributes.as_mut_ptr());
        libc::pthread_attr_setdetachstate(attributes.as_mut_ptr(), libc::PTHREAD_CREATE_DETACHED);
        if let Some(bytes) = stack {
            libc::pthread_attr_setstacksize(attributes.as_mut_ptr(), bytes);
        }
        libc::sigfillset(all.as_mut_ptr());
        libc::pthread_sigmask(libc::SIG_SETMASK, all.as_ptr(), before.as_mut_ptr());
        let error = libc::pthread_create(&mut thread, attributes.as_ptr(), body, argument);
        libc::pthread_sigmask(libc::SIG_SETMASK, before.as_ptr(), null_mut());
        libc::pthread_attr_destroy(attributes.as_mut_ptr());
        error == 0
    }
}
