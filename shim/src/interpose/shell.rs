//! `system` and `popen`, which start a shell without passing through any function that we export.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char};

use super::follow::{self, entries, split};
use super::{call_next, next_functions};
use crate::loader::Next;

next_functions! {
    SYSTEM = c"system";
    POPEN = c"popen";
}

export_diverted!(system => choose_system);
export_diverted!(popen => choose_popen);

extern "C" fn choose_system(command: *const c_char) -> usize {
    extern "C" fn followed(command: *const c_char) -> usize {
        run_followed(&SYSTEM, command, std::ptr::null())
    }
    if needs_following(command) { followed as *const () as usize } else { SYSTEM.permanent() }
}

extern "C" fn choose_popen(command: *const c_char) -> usize {
    extern "C" fn followed(command: *const c_char, mode: *const c_char) -> usize {
        run_followed(&POPEN, command, mode)
    }
    if needs_following(command) { followed as *const () as usize } else { POPEN.permanent() }
}

fn needs_following(command: *const c_char) -> bool {
    follow::is_on() && !command.is_null() && !exports().is_empty()
}

/// Has the shell set what the environment lacks, then become a shell that is traced.
fn run_followed(next: &Next, command: *const c_char, mode: *const c_char) -> usize {
    // SAFETY: the program passes it as a string.
    let original = unsafe { CStr::from_ptr(command) }.to_bytes();
    let script =
        CString::new([&exports(), &b"exec /bin/sh -c "[..], &quoted(original), b" sh"].concat());
    let command = script.as_ref().map_or(command, |script| script.as_ptr());
    // SAFETY: a string, and the program's own mode, which `system` ignores.
    unsafe { call_next!(next, (command => *const c_char, mode => *const c_char) -> usize) }
}

fn exports() -> Vec<u8> {
    let (own, script) = (follow::own_environment(), RefCell::new(Vec::new()));
    follow::with_ours(own, &|mended| {
        for (name, value) in
            entries(mended).filter(|entry| !entries(own).any(|had| had == *entry)).map(split)
        {
            script
                .borrow_mut()
                .extend([&b"export "[..], &quoted(&[name, value].concat()), b"; "].concat());
        }
        0
    });
    script.into_inner()
}

fn quoted(text: &[u8]) -> Vec<u8> {
    [&b"'"[..], &text.split(|byte| *byte == b'\'').collect::<Vec<_>>().join(&b"'\\''"[..]), b"'"]
        .concat()
}
