//! `setenv` and `unsetenv`, by which pytest marks its tests.

use std::ffi::{CStr, c_char, c_int};

use super::{call_next, next_functions};
use crate::pytest;
use crate::recorder::{Inside, observe};

next_functions! {
    SETENV = c"setenv";
    UNSETENV = c"unsetenv";
}

export_diverted!(setenv => before_setenv);
export_diverted!(unsetenv => before_unsetenv);

extern "C" fn before_setenv(name: *const c_char, value: *const c_char) -> usize {
    changing(name, value);
    SETENV.permanent()
}

extern "C" fn before_unsetenv(name: *const c_char) -> usize {
    changing(name, std::ptr::null());
    UNSETENV.permanent()
}

fn changing(name: *const c_char, value: *const c_char) -> Option<()> {
    // SAFETY: the program passes these as strings.
    let text = |text: *const c_char| (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) });
    match text(name)?.to_str().ok()? {
        pytest::TEST_VARIABLE => observe(&Inside::enter()?, |recorder| {
            pytest::test_variable_changes(
                recorder,
                text(value).map(CStr::to_string_lossy).as_deref(),
            );
        }),
        pytest::VERSION_VARIABLE => observe(&Inside::enter()?, |recorder| {
            pytest::version_variable_changes(recorder, !value.is_null());
        }),
        _ => None,
    }
}

/// Goes to the C library, past a program's own `setenv`: bash's does not work before its `main`.
pub fn set_variable(name: &CStr, value: &CStr) {
    if SETENV.permanent() != 0 {
        // SAFETY: two strings.
        unsafe {
            call_next!(SETENV, (name.as_ptr() => *const c_char, value.as_ptr() => *const c_char, 1 => c_int) -> c_int)
        };
    }
}
