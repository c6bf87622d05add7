//! A test aid: shows whose functions a client ended up with.
//!
//! libcudart looks up every call, and only then asks for an export table and gives up. At that
//! moment its slots hold whatever a tracer put there.

use crate::{config, fork};
use serde_json::json;
use std::ffi::CStr;
use std::fs::File;
use std::io::Write;
use std::os::unix::fs::FileExt;
use std::sync::{Mutex, MutexGuard};

struct Lookup {
    name: String,
    version: i32,
    flags: u64,
    slot: u64,
}

fn lookups() -> Option<MutexGuard<'static, Vec<Lookup>>> {
    static LOOKUPS: Mutex<Vec<Lookup>> = Mutex::new(Vec::new());
    if fork::driver_is_inherited() { None } else { LOOKUPS.lock().ok() }
}

pub fn remember(name: &str, version: i32, flags: u64, slot: u64) {
    if let Some(mut lookups) = config::slots_file().and_then(|_| lookups()) {
        lookups.push(Lookup { name: name.to_owned(), version, flags, slot });
    }
}

/// Appends a line for each look-up since the last report.
pub fn report() {
    let Some(path) = config::slots_file() else { return };
    // Read through the kernel, since a slot may have been on a stack that is gone.
    let memory = File::open("/proc/self/mem");
    let line = |Lookup { name, version, flags, slot }| {
        let mut word = [0; size_of::<usize>()];
        let read = memory.as_ref().is_ok_and(|file| file.read_exact_at(&mut word, slot).is_ok());
        let library = library_of(usize::from_ne_bytes(word)).filter(|_| read);
        format!(
            "{}\n",
            json!({"name": name, "version": version, "flags": flags, "library": library})
        )
    };
    let pending = lookups().map(|mut all| std::mem::take(&mut *all)).unwrap_or_default();
    let text: String = pending.into_iter().map(line).collect();
    let file = File::options().create(true).append(true).open(&path);
    if let Err(error) = file.and_then(|mut file| file.write_all(text.as_bytes())) {
        let _ = writeln!(std::io::stderr(), "gputrace simulator: cannot write {path:?}: {error}");
    }
}

fn library_of(function: usize) -> Option<String> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: `dladdr` accepts any address. If it succeeds, it has filled `info` with a file name.
    unsafe {
        (libc::dladdr(function as _, info.as_mut_ptr()) != 0)
            .then(|| CStr::from_ptr(info.assume_init().dli_fname).to_string_lossy().into_owned())
    }
}
