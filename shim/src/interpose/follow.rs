//! `--follow-exec`: puts back what a child's environment needs for it to be traced.

use std::ffi::{CStr, CString, OsString, c_char, c_int};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use arrayvec::ArrayVec;
use gputrace_format::run_directory::{
    FOLLOW_EXEC_VARIABLE, FOLLOW_LIBRARIES_VARIABLE, RUNTIME_NAME,
};
use once_cell::race::OnceBox;

use crate::process::settings::{PRELOAD_VARIABLE, library_path};

/// An array of strings that ends with a null.
pub type List = *const *const c_char;

struct Needed {
    /// `NAME=value`, for a child that lacks `NAME`.
    variables: Vec<CString>,
    /// `NAME=path:path`, where `NAME` is a list that must contain each `path`.
    paths: Vec<CString>,
}

static NEEDED: OnceBox<Needed> = OnceBox::new();

pub fn prepare() {
    let is_on = std::env::var(FOLLOW_EXEC_VARIABLE)
        .is_ok_and(|value| !["", "0", "false", "no", "off"].contains(&&*value.to_lowercase()));
    let entry = |name: &[u8], value: &[u8]| CString::new([name, b"=", value].concat()).ok();
    if is_on && let Some(library) = library_path() {
        let ours =
            entries(own_environment()).filter(|entry| entry.to_bytes().starts_with(b"GPUTRACE_"));
        let folder = std::env::var_os(FOLLOW_LIBRARIES_VARIABLE);
        let runtime = folder.as_ref().map(|folder| Path::new(folder).join(RUNTIME_NAME));
        let runtime = runtime.filter(|runtime| runtime.exists()).map(OsString::from);
        let preloads: Vec<_> = runtime.into_iter().chain([library.into()]).collect();
        let paths =
            [(PRELOAD_VARIABLE, Some(preloads.join(":".as_ref()))), ("LD_LIBRARY_PATH", folder)];
        let _ = NEEDED.set(Box::new(Needed {
            variables: ours.map(CStr::to_owned).collect(),
            paths: paths
                .into_iter()
                .filter_map(|(name, path)| entry(name.as_bytes(), path?.as_bytes()))
                .collect(),
        }));
    }
}

pub fn is_on() -> bool {
    NEEDED.get().is_some()
}

pub fn own_environment() -> List {
    unsafe extern "C" {
        static environ: List;
    }
    // SAFETY: read as the C library's own `execv` reads it.
    unsafe { environ }
}

pub fn entries<'a>(list: List) -> impl Iterator<Item = &'a CStr> + Clone {
    let entry = move |index| {
        // SAFETY: a list of strings, read no further than its null.
        (!list.is_null()).then(|| unsafe { *list.add(index) }).filter(|entry| !entry.is_null())
    };
    // SAFETY: as above.
    (0..).map_while(entry).map(|entry| unsafe { CStr::from_ptr(entry) })
}

/// The name with its `=`, and the value.
pub fn split(entry: &CStr) -> (&[u8], &[u8]) {
    let bytes = entry.to_bytes();
    bytes.split_at(bytes.iter().position(|byte| *byte == b'=').map_or(0, |at| at + 1))
}

/// Calls `start` with `environment`, mended if following is on. The copy is on the stack, where a
/// vforked child cannot leak it. One too large to copy goes unchanged.
pub fn with_ours(environment: List, start: &dyn Fn(List) -> c_int) -> c_int {
    let Some(needed) = NEEDED.get() else { return start(environment) };
    let count = entries(environment).count() + needed.variables.len() + needed.paths.len();
    let is_listed = |entry: &&CStr| needed.paths.iter().any(|path| split(path).0 == split(entry).0);
    let listed: usize = entries(environment).filter(is_listed).map(CStr::count_bytes).sum();
    let mend = if count < 256 && listed < 1024 { mend::<256, 2048> } else { mend::<8192, 32768> };
    mend(needed, environment, start).unwrap_or_else(|| start(environment))
}

#[inline(never)]
fn mend<const ENTRIES: usize, const BYTES: usize>(
    needed: &Needed,
    environment: List,
    start: &dyn Fn(List) -> c_int,
) -> Option<c_int> {
    let given = entries(environment);
    let value_of = |name: &[u8]| {
        given.clone().map(split).filter(|entry| entry.0 == name).last().map(|entry| entry.1)
    };
    let mut list = ArrayVec::<*const c_char, ENTRIES>::new();
    let mut text = ArrayVec::<u8, BYTES>::new();
    let mut replaced = ArrayVec::<&[u8], 2>::new();
    for (name, paths) in needed.paths.iter().map(|entry| split(entry)) {
        let theirs = value_of(name).unwrap_or_default();
        let is_missing =
            |path: &&[u8]| !theirs.split(|byte| b": ".contains(byte)).any(|listed| listed == *path);
        let mut missing = paths.split(|byte| *byte == b':').filter(is_missing);
        if let Some(first) = missing.next() {
            let at = text.len();
            let head = [name, theirs, if theirs.is_empty() { b"" } else { b":" }, first];
            let rest = missing.flat_map(|path| [b":", path]);
            for part in head.into_iter().chain(rest).chain([&b"\0"[..]]) {
                text.try_extend_from_slice(part).ok()?;
            }
            list.try_push(text.as_ptr().wrapping_add(at).cast()).ok()?;
            replaced.try_push(name).ok()?;
        }
    }
    let kept = given.clone().filter(|entry| !replaced.contains(&split(entry).0));
    let missing = needed
        .variables
        .iter()
        .map(CString::as_c_str)
        .filter(|entry| value_of(split(entry).0).is_none());
    for entry in kept.chain(missing).map(CStr::as_ptr).chain([std::ptr::null()]) {
        list.try_push(entry).ok()?;
    }
    Some(start(list.as_ptr()))
}
