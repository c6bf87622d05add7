//! Gives programs our wrappers when they look the driver's functions up.
//!
//! The real look-up always goes first. Only a function that it found is replaced, and the wrapper
//! calls exactly that function.

use std::ffi::{CStr, c_char};

use gputrace_format::{Record, Unseen};

use super::call::Call;
use super::hook::Hook;
use super::table::HOOKS;
use super::types::{CuResult, SUCCESS, read};
use crate::loader;
use crate::recorder::{Inside, observe};

/// The CUDA version whose headers the table was checked against.
const NEWEST_KNOWN: i32 = 13050;
const PER_THREAD_FLAG: u64 = 2;

pub fn by_symbol(symbol: &[u8]) -> Option<&'static Hook> {
    HOOKS.iter().copied().find(|hook| hook.next.name.to_bytes() == symbol)
}

/// Whether this is a hooked call's name with a version suffix that the table lacks.
pub fn newer_than_known(symbol: &[u8]) -> bool {
    let mut parts = symbol.split(|byte| *byte == b'_');
    let (name, suffix) = (parts.next().unwrap_or_default(), parts.next());
    matches!(suffix, Some([b'v', b'0'..=b'9', ..]))
        && by_symbol(symbol).is_none()
        && HOOKS.iter().any(|hook| hook.name().as_bytes() == name)
}

/// The program keeps the driver's own function, and the log says that it has.
pub fn report_unknown(symbol: &CStr) {
    if let Some(inside) = Inside::enter() {
        unseen(&inside, Unseen::NewerSignature { call: symbol.to_string_lossy().into_owned() });
    }
}

impl Hook {
    /// What the program gets in place of `real`.
    pub fn substitute(&self, real: usize, inside: &Inside) -> usize {
        if loader::is_ours(real) {
            return real;
        }
        self.wrap(real).unwrap_or_else(|| {
            unseen(inside, Unseen::TooManyRoutes { call: self.symbol().to_owned() });
            real
        })
    }
}

fn unseen(inside: &Inside, what: Unseen) {
    observe(inside, |recorder| recorder.process.record(&Record::Unseen(what)));
}

/// `cuGetProcAddress`, where the version asked for decides the signature.
pub fn by_version(
    call: Call,
    name: *const c_char,
    out: *mut usize,
    version: i32,
    flags: u64,
) -> CuResult {
    let result = (call.real)();
    if result != SUCCESS || name.is_null() {
        return result;
    }
    // SAFETY: the driver has just read it as a string.
    let name = unsafe { CStr::from_ptr(name) };
    let candidates = HOOKS
        .iter()
        .filter(|hook| hook.name().as_bytes() == name.to_bytes() && hook.since <= version);
    let per_thread = flags & PER_THREAD_FLAG != 0;
    let hook = candidates
        .filter(|hook| per_thread || !hook.is_per_thread())
        .max_by_key(|hook| (hook.since, hook.is_per_thread()));
    if let (Some(hook), Some(real @ 1..)) = (hook, read(out)) {
        if version > NEWEST_KNOWN && known_function(&call, name, flags) != Some(real) {
            let call_name = format!("{} of CUDA version {version}", hook.name());
            unseen(&call.inside, Unseen::NewerSignature { call: call_name });
        } else {
            // SAFETY: the driver has just written there.
            unsafe { out.write_unaligned(hook.substitute(real, &call.inside)) };
        }
    }
    result
}

/// What the same look-up gives for the newest version that we know. If a newer version gives that
/// function too, its signature has not changed.
fn known_function(call: &Call, name: &CStr, flags: u64) -> Option<usize> {
    // The first version ignores the last argument.
    type Lookup = unsafe extern "C" fn(*const c_char, *mut usize, i32, u64, *mut u32) -> CuResult;
    let _errno = crate::errno::Preserved::now();
    let (mut function, mut status) = (0, 0);
    // SAFETY: the look-up that the program just made, with outputs of our own.
    let result = unsafe {
        std::mem::transmute::<usize, Lookup>(call.address)(
            name.as_ptr(),
            &raw mut function,
            NEWEST_KNOWN,
            flags,
            &raw mut status,
        )
    };
    (result == SUCCESS).then_some(function)
}
