//! `dlsym`. A preload does not reach a program that takes its calls from a library's own `dlopen`
//! handle, as `ctypes.CDLL("libcudart.so.13")` does. So such a look-up gets our function here.

use std::ffi::{CStr, c_char, c_void};

use crate::driver::Slot;

type Dlsym = unsafe extern "C" fn(*mut c_void, *const c_char) -> *mut c_void;

/// The version of `dlsym` that every glibc has.
const FIRST_VERSION: &CStr =
    if cfg!(target_arch = "x86_64") { c"GLIBC_2.2.5" } else { c"GLIBC_2.17" };

/// Jumps to the function that [`choose`] names. `RTLD_NEXT` and `RTLD_DEFAULT` depend on who calls,
/// so no frame of ours may remain.
#[unsafe(naked)]
#[unsafe(no_mangle)]
unsafe extern "C" fn dlsym() {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        "endbr64",
        // The third push aligns the stack.
        "push rdi", "push rsi", "push rsi",
        "call {choose}",
        "pop rsi", "pop rsi", "pop rdi",
        "jmp rax",
        choose = sym choose,
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        "bti c",
        "stp x0, x1, [sp, #-32]!", "str x30, [sp, #16]",
        "bl {choose}",
        "mov x16, x0",
        "ldr x30, [sp, #16]", "ldp x0, x1, [sp], #32",
        "br x16",
        choose = sym choose,
    );
}

extern "C" fn choose(handle: *mut c_void, name: *const c_char) -> Dlsym {
    let by_scope = handle == libc::RTLD_DEFAULT || handle == libc::RTLD_NEXT;
    // SAFETY: `dlsym` takes a terminated string.
    let name = unsafe { CStr::from_ptr(name) }.to_bytes();
    // The driver's calls go on with a capital.
    if !by_scope && matches!(name, [b'c', b'u', b'a'..=b'z', ..]) { look_up } else { next() }
}

/// The `dlsym` that ours hides.
fn next() -> Dlsym {
    static NEXT: Slot = Slot::new();
    // SAFETY: both names are terminated.
    let find =
        || unsafe { libc::dlvsym(libc::RTLD_NEXT, c"dlsym".as_ptr(), FIRST_VERSION.as_ptr()) };
    let found = NEXT.get(|| Ok(find())).unwrap_or_default();
    // SAFETY: glibc has a function of this name, version and type.
    unsafe { std::mem::transmute::<*mut c_void, Dlsym>(found) }
}

unsafe extern "C" fn look_up(handle: *mut c_void, name: *const c_char) -> *mut c_void {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: the name is this library's soname, so the handle is open.
    let ours = unsafe { next()(libc::dlopen(c"libgputrace_runtime.so".as_ptr(), flags), name) };
    // SAFETY: the program's own arguments. This look-up is the last, so `dlerror` speaks of it.
    let found = unsafe { next()(handle, name) };
    if !ours.is_null() && is_nvidias(found) { ours } else { found }
}

/// Another library may wrap a call under the same name, and is left to do so.
fn is_nvidias(function: *mut c_void) -> bool {
    let mut found = std::mem::MaybeUninit::uninit();
    // SAFETY: `dladdr` takes any address. Where it succeeds, it has stored a terminated path.
    let path = unsafe {
        if libc::dladdr(function, found.as_mut_ptr()) == 0 {
            return false;
        }
        CStr::from_ptr(found.assume_init().dli_fname)
    };
    path.to_bytes().rsplit(|byte| *byte == b'/').next().is_some_and(|it| it.starts_with(b"libcu"))
}
