//! The way to the driver. It is libcudart's own, so that a tracer sees the same look-ups.

use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use crate::status::{Result, Status, result_of};

/// Chooses a call's signature, unless the call names a later version.
pub const VERSION: i32 = 12000;

/// Calls the driver. The arguments must have the types that its documentation gives.
macro_rules! driver {
    ($name:ident $args:tt) => { driver!($name @ $crate::driver::VERSION, $args) };
    ($name:ident @ $version:expr, ($($arg:expr),*)) => {{
        static FUNCTION: $crate::driver::Slot = $crate::driver::Slot::new();
        let name = concat!(stringify!($name), "\0");
        FUNCTION.get(|| $crate::driver::look_up(name, $version)).and_then(|address| {
            type Untyped = *mut std::ffi::c_void;
            // SAFETY: the driver gave the address for this name and version, which fix its type.
            let function = unsafe {
                std::mem::transmute::<Untyped, extern "C" fn($(driver!(@type $arg)),*) -> i32>(address)
            };
            $crate::status::result_of(function($($arg),*))
        })
    }};
    (@type $arg:expr) => { _ };
}

/// A function, once found. It takes no lock, which a `fork` could leave held.
pub struct Slot(AtomicPtr<c_void>);

impl Slot {
    pub const fn new() -> Self {
        Self(AtomicPtr::new(std::ptr::null_mut()))
    }

    pub fn get(&self, find: impl FnOnce() -> Result<*mut c_void>) -> Result<*mut c_void> {
        match self.0.load(Relaxed) {
            known if !known.is_null() => Ok(known),
            _ => find().inspect(|found| self.0.store(*found, Relaxed)),
        }
    }
}

/// `name` ends with a terminator.
pub fn look_up(name: &str, version: i32) -> Result<*mut c_void> {
    type LookUp = extern "C" fn(*const c_char, *mut *mut c_void, i32, u64, *mut u32) -> i32;
    static LOOK_UP: Slot = Slot::new();
    // SAFETY: the documented signature of `cuGetProcAddress_v2`.
    let look_up = unsafe { std::mem::transmute::<*mut c_void, LookUp>(LOOK_UP.get(open)?) };
    let (mut function, mut why) = (std::ptr::null_mut(), 0);
    let found = result_of(look_up(name.as_ptr().cast(), &mut function, version, 0, &mut why));
    if found.is_ok() && !function.is_null() {
        Ok(function)
    } else {
        Err(Status::NEEDS_NEWER_DRIVER)
    }
}

fn open() -> Result<*mut c_void> {
    // SAFETY: the name is terminated.
    let load = |name: &CStr, flags| unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
    // CUDA 11 gives other signatures to names that CUDA 13 uses.
    if !load(c"libcudart.so.11.0", libc::RTLD_NOLOAD).is_null() {
        return Err(Status::NOT_SUPPORTED);
    }
    let library = load(c"libcuda.so.1", 0);
    let symbol = |name: &CStr| {
        // SAFETY: the library is open, and the name is terminated.
        let found = (!library.is_null()).then(|| unsafe { libc::dlsym(library, name.as_ptr()) });
        found.filter(|found| !found.is_null()).ok_or(Status::INSUFFICIENT_DRIVER)
    };
    // On a real card, kernels that silently did nothing would pass for results.
    symbol(c"gputrace_sim_version")?;
    symbol(c"cuGetProcAddress_v2")
}
