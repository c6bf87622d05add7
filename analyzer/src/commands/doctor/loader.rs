//! What the dynamic loader makes of our library, and of other preloads.

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use gputrace_format::run_directory::RUNTIME_NAME;
use object::{Object as _, ObjectSymbol};

use super::check::Check;
use super::children::Children;
use super::probe::Probe;
use crate::libraries::{self, SHIM_NAME};

/// A preload that defines one of these stands between programs and the driver, as ours does.
const HOOKS: [&str; 4] = ["dlsym", "cuMemAlloc_v2", "cuGetProcAddress", "cuGetProcAddress_v2"];

/// A library in this process. It is never closed.
pub struct Object(*mut c_void);

impl Object {
    fn open(name: &OsStr, flags: c_int) -> Option<Self> {
        let name = CString::new(name.as_bytes()).ok()?;
        // SAFETY: a string. Loading runs the library's initializers, as any of its users would.
        let handle = unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | flags) };
        (!handle.is_null()).then_some(Self(handle))
    }

    pub fn load(name: &str) -> Result<Self, String> {
        // SAFETY: `dlopen` has just failed, so there is a message.
        let cause = || unsafe { CStr::from_ptr(libc::dlerror()) }.to_string_lossy().into_owned();
        Self::open(name.as_ref(), 0).ok_or_else(cause)
    }

    pub fn loaded(name: impl AsRef<OsStr>) -> Option<Self> {
        Self::open(name.as_ref(), libc::RTLD_NOLOAD)
    }

    pub fn path(&self) -> PathBuf {
        // The start of a `link_map`: the load address, and the name.
        let mut map: *const [*const c_char; 2] = std::ptr::null();
        // SAFETY: an open handle, for which this request cannot fail.
        let name = unsafe {
            libc::dlinfo(self.0, libc::RTLD_DI_LINKMAP, (&raw mut map).cast());
            CStr::from_ptr((*map)[1])
        };
        OsStr::from_bytes(name.to_bytes()).into()
    }

    /// # Safety
    /// `F` must be a pointer to a function with that one's signature.
    pub unsafe fn function<F>(&self, name: &CStr) -> Option<F> {
        // SAFETY: an open handle and a string; the caller vouches for the type.
        unsafe {
            let found = libc::dlsym(self.0, name.as_ptr());
            (!found.is_null()).then(|| std::mem::transmute_copy(&found))
        }
    }
}

/// The entries of `LD_PRELOAD`.
pub fn listed() -> Vec<PathBuf> {
    let listed = std::env::var("LD_PRELOAD").unwrap_or_default();
    listed.split([':', ' ']).filter(|entry| !entry.is_empty()).map(Into::into).collect()
}

pub fn is_ours(entry: &Path) -> bool {
    entry.file_name() == Some(SHIM_NAME.as_ref())
}

/// Also gives the library's path, if it can be preloaded.
pub fn library(children: &Children) -> (Check, Option<PathBuf>) {
    let check = |message| Check::new("library", message);
    let resolve = |entry: &Path| children.probe::<Option<PathBuf>>(Probe::Library, Some(entry));
    let path = match libraries::shim() {
        Ok(path) => path,
        Err(cause) => {
            let fix = "set XDG_CACHE_HOME to a writable folder from which programs may run";
            return (check(format!("{cause:#}")).problem(fix), None);
        }
    };
    let shown = path.display();
    if let unloaded @ (Ok(None) | Err(_)) = resolve(&path) {
        let cause =
            unloaded.err().map_or("the loader passed over it".into(), |it| format!("{it:#}"));
        let fix = "install gputrace again, on a file system that is not mounted noexec";
        return (check(format!("{shown} cannot be preloaded: {cause}")).problem(fix), None);
    }
    let given = listed().into_iter().find(|entry| is_ours(entry));
    let entry = given.clone().unwrap_or(SHIM_NAME.into());
    let named = format!("LD_PRELOAD={}", entry.display());
    let fix = "use LD_PRELOAD=$(gputrace lib), or put its folder first on LD_LIBRARY_PATH";
    let outcome = match resolve(&entry).ok().flatten() {
        Some(found) if libraries::is_shim(&found) => check(format!("{shown}\n{named} loads it")),
        Some(other) => {
            check(format!("{named} loads {}, another build than {shown}", other.display()))
                .warning(fix)
        }
        None if given.is_some() => check(format!("{named} is set, and loads nothing")).problem(fix),
        None => check(format!("{shown}\nby hand, preload it as LD_PRELOAD=$(gputrace lib)")),
    };
    (outcome, Some(path))
}

/// The doctor's own process was started with them, so it shows what the loader did.
pub fn preloads() -> Check {
    let system = std::fs::read_to_string("/etc/ld.so.preload").unwrap_or_default();
    let system = system.lines().flat_map(|line| line.split('#').take(1));
    let system = system.flat_map(|line| line.split([':', ' ', '\t'])).filter(|it| !it.is_empty());
    let is_other = |entry: &PathBuf| !is_ours(entry) && !entry.ends_with(RUNTIME_NAME);
    let others = listed().into_iter().chain(system.map(Into::into)).filter(is_other);
    let (mut lines, mut fixes) = (Vec::new(), Vec::new());
    for entry in others {
        let (remark, fix) = match Object::loaded(&entry) {
            None => {
                (" cannot be loaded", Some("correct or remove the entry that cannot be loaded"))
            }
            Some(object) if hooks_the_driver(&object.path()) => (
                " can also stand between programs and the driver",
                Some(
                    "if allocations are missing or have other sizes, trace without the other hook",
                ),
            ),
            Some(_) => ("", None),
        };
        lines.push(format!("{}{remark}", entry.display()));
        fixes.extend(fix.filter(|fix| !fixes.contains(fix)));
    }
    let message = if lines.is_empty() { "no others".to_owned() } else { lines.join("\n") };
    let check = Check::new("preloads", message);
    if fixes.is_empty() { check } else { check.warning(fixes.join("; ")) }
}

fn hooks_the_driver(library: &Path) -> bool {
    let bytes = std::fs::read(library).unwrap_or_default();
    object::File::parse(&*bytes).is_ok_and(|file| {
        let mut defined = file.dynamic_symbols().filter(|symbol| symbol.is_definition());
        defined.any(|symbol| symbol.name().is_ok_and(|name| HOOKS.contains(&name)))
    })
}
