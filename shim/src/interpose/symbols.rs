//! `dlsym` and `dlvsym`. `RTLD_NEXT` and `RTLD_DEFAULT` depend on who calls, so all but the
//! functions that we hook go to the real one by a jump. With `dlclose`, they are also our sign that
//! the loaded objects have changed.

use std::ffi::{CStr, c_char, c_int, c_void};

use super::{call_next, next_functions};
use crate::recorder::Inside;
use crate::{cuda, errno, llama, loader};

next_functions! {
    DLSYM = c"dlsym";
    DLVSYM = c"dlvsym";
    DLCLOSE = c"dlclose";
}

export_diverted!(dlsym => choose_dlsym);
export_diverted!(dlvsym => choose_dlvsym);

#[unsafe(no_mangle)]
unsafe extern "C" fn dlclose(handle: *mut c_void) -> c_int {
    // SAFETY: the program's own argument.
    let real = || unsafe { call_next!(DLCLOSE, (handle => *mut c_void) -> c_int) };
    loader::changes::while_unloading(real)
}

fn text<'a>(name: *const c_char) -> &'a CStr {
    // SAFETY: the program passes it as a string.
    if name.is_null() { c"" } else { unsafe { CStr::from_ptr(name) } }
}

extern "C" fn choose_dlsym(handle: *mut c_void, name: *const c_char) -> usize {
    loader::changes::suspect();
    let by_scope = handle == libc::RTLD_DEFAULT || handle == libc::RTLD_NEXT;
    if let Some(call) = llama::call_named(text(name))
        && (!by_scope || llama::hidden(call, 0).is_none())
    {
        return look_up_llama as *const () as usize;
    }
    let name = text(name).to_bytes();
    if !name.starts_with(b"cu") {
        return DLSYM.permanent();
    }
    let ours = match cuda::by_symbol(name) {
        // A search by scope finds our export by itself, unless it starts after us.
        Some(hook) => !by_scope || hook.next.current().is_none(),
        None => handle != libc::RTLD_NEXT && cuda::newer_than_known(name),
    };
    if ours { look_up as *const () as usize } else { DLSYM.permanent() }
}

fn real_look_up(handle: *mut c_void, name: *const c_char) -> usize {
    // SAFETY: the program's own arguments, or the same name in the scope after ours.
    unsafe { call_next!(DLSYM, (handle => *mut c_void, name => *const c_char) -> usize) }
}

extern "C" fn look_up_llama(handle: *mut c_void, name: *const c_char) -> usize {
    let found = real_look_up(handle, name);
    let _errno = errno::Preserved::now();
    match llama::call_named(text(name)) {
        Some(call) if !loader::is_ours(found) => llama::substitute(call, found),
        Some(call) if llama::hidden(call, 0).is_none() => real_look_up(libc::RTLD_NEXT, name),
        _ => found,
    }
}

extern "C" fn look_up(handle: *mut c_void, name: *const c_char) -> usize {
    let real = |handle| real_look_up(handle, name);
    let found = real(handle);
    let _errno = errno::Preserved::now();
    match (found, cuda::by_symbol(text(name).to_bytes())) {
        (0, _) => 0,
        // Our export must not make a program believe in a call that no library has. This look-up
        // fails, and leaves its message for `dlerror`.
        (_, Some(hook)) if loader::is_ours(found) && hook.next.current().is_none() => {
            real(libc::RTLD_NEXT)
        }
        (_, Some(hook)) => substitute(hook, found),
        (_, None) => {
            cuda::report_unknown(text(name));
            found
        }
    }
}

/// A look-up from within a hooked call is another preload finding its way to the driver. That call
/// is recorded already, but the preload may hand out what it finds.
fn substitute(hook: &cuda::Hook, found: usize) -> usize {
    match Inside::enter() {
        Some(inside) => hook.substitute(found, &inside),
        None => hook.wrap(found).unwrap_or(found),
    }
}

/// A preload ahead of ours that wraps `dlsym` finds the next one this way. Ours has no version and
/// would be passed over, and with it every allocation.
extern "C" fn choose_dlvsym(
    _: *mut c_void,
    name: *const c_char,
    _: *const c_char,
    caller: u64,
) -> usize {
    extern "C" fn our_dlsym() -> usize {
        loader::visit(|object| object.is_ours().then(|| object.function(DLSYM.name)))
            .flatten()
            .unwrap_or(0)
    }
    loader::changes::suspect();
    let wraps_dlsym_ahead_of_us = || {
        let ahead = loader::visit(|object| match object.is_ours() {
            true => Some(false),
            false => object.contains(caller).then(|| object.function(DLSYM.name).is_some()),
        });
        ahead == Some(true)
    };
    if text(name) == DLSYM.name && wraps_dlsym_ahead_of_us() {
        our_dlsym as *const () as usize
    } else {
        DLVSYM.permanent()
    }
}
