//! What the environment said when this program started, and what we add to it for descendants.

use std::env::{var, var_os};
use std::ffi::{CString, OsStr};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf, absolute};
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use arrayvec::ArrayVec;
use gputrace_format::caps;
use gputrace_format::run_directory::{self, DIRECTORY_VARIABLE, LINEAGE_VARIABLE};
use once_cell::race::OnceBox;
use rustix::fs::Access;
use rustix::io::Errno;

use super::{lineage, procfs};
use crate::{interpose, loader, pytest};

/// Names a run directory about which an ancestor has already complained.
const UNWRITABLE_VARIABLE: &str = "GPUTRACE_UNWRITABLE";
const HOLDERS_VARIABLE: &str = "GPUTRACE_HOLDERS";
pub const PRELOAD_VARIABLE: &str = "LD_PRELOAD";

pub struct Settings {
    /// Absolute, since programs change their directory.
    pub directory: PathBuf,
    pub inherited_test: Option<String>,
    /// How large the run's logs may grow, together.
    pub cap: usize,
    /// The length of the log at which tensors stop being recorded.
    pub tensor_limit: u64,
    /// Whether a Python process may be asked what keeps its memory.
    pub finds_holders: bool,
    complained: AtomicBool,
}

pub fn get() -> &'static Settings {
    static SETTINGS: OnceBox<Settings> = OnceBox::new();
    SETTINGS.get_or_init(|| {
        let given = var_os(DIRECTORY_VARIABLE).filter(|value| !value.is_empty()).map(PathBuf::from);
        let directory = given.unwrap_or_else(|| run_directory::fresh(procfs::own_pid()));
        let directory = absolute(&directory).unwrap_or(directory);
        Box::new(Settings {
            complained: (var_os(UNWRITABLE_VARIABLE).as_deref() == Some(directory.as_os_str()))
                .into(),
            cap: caps::RUN.bytes() as usize,
            tensor_limit: caps::TENSORS.bytes(),
            finds_holders: var(HOLDERS_VARIABLE).as_deref() != Ok("0"),
            inherited_test: var(pytest::TEST_VARIABLE).ok(),
            directory,
        })
    })
}

fn say(line: &str) {
    let _ = rustix::io::write(rustix::stdio::stderr(), line.as_bytes());
}

impl Settings {
    /// Says once, on standard error, that nothing can be recorded.
    pub fn complain(&self, cause: &io::Error) {
        if !self.complained.swap(true, Relaxed) {
            let remedy = match cause.kind() {
                // A log is mapped at the size of the run's cap.
                io::ErrorKind::OutOfMemory => {
                    format!("raise `ulimit -v`, or lower {}", caps::RUN.variable)
                }
                _ => format!("set {DIRECTORY_VARIABLE} to a writable folder"),
            };
            let line = format!(
                "gputrace: cannot write to {}: {cause}. The program runs untraced; {remedy}.\n",
                self.directory.display()
            );
            say(&line);
        }
    }

    /// Makes descendants join this run, wherever they are and whatever their library path.
    pub fn export(&self) {
        // The first process complains for the whole tree, and before pytest captures its output.
        if var_os(LINEAGE_VARIABLE).is_none() {
            caps::complaints().for_each(|line| say(&format!("gputrace: {line}\n")));
            if let Err(cause) = could_create(&self.directory) {
                self.complain(&cause.into());
                set(UNWRITABLE_VARIABLE, self.directory.as_os_str().as_bytes());
            }
        }
        set(DIRECTORY_VARIABLE, self.directory.as_os_str().as_bytes());
        set(LINEAGE_VARIABLE, lineage::current().encode().as_bytes());
        if let (Some(preloads), Some(library)) = (var_os(PRELOAD_VARIABLE), library_path()) {
            let entries = preloads.as_bytes().split_inclusive(|byte| b": ".contains(byte));
            let entries = entries.flat_map(|entry| {
                let (path, separator) = entry.split_at(
                    entry.len() - usize::from(entry.ends_with(b":") || entry.ends_with(b" ")),
                );
                let path = Path::new(OsStr::from_bytes(path));
                let ours = path.is_relative() && path.file_name() == library.file_name();
                [if ours { &library } else { path }.as_os_str().as_bytes(), separator]
            });
            set(PRELOAD_VARIABLE, &entries.collect::<Vec<_>>().concat());
        }
    }
}

/// This library's absolute path, if `LD_PRELOAD` can hold it.
pub fn library_path() -> Option<PathBuf> {
    let path = loader::visit(|object| {
        object.is_ours().then(|| ArrayVec::<u8, 4096>::try_from(object.path()))
    })?;
    let path = absolute(OsStr::from_bytes(&path.ok()?)).ok()?;
    (!path.as_os_str().as_bytes().iter().any(|byte| b": ".contains(byte))).then_some(path)
}

/// Judges without creating anything: most processes never write a log.
fn could_create(directory: &Path) -> Result<(), Errno> {
    let Some(existing) = directory.ancestors().find(|path| rustix::fs::stat(*path).is_ok()) else {
        return Err(Errno::NOENT);
    };
    rustix::fs::access(existing.join("."), Access::WRITE_OK | Access::EXEC_OK)?;
    match rustix::fs::statfs(existing)?.f_type {
        libc::PROC_SUPER_MAGIC | libc::SYSFS_MAGIC => Err(Errno::ROFS),
        _ => Ok(()),
    }
}

fn set(name: &str, value: &[u8]) {
    if var_os(name).as_deref().map(OsStr::as_bytes) != Some(value)
        && let (Ok(name), Ok(value)) = (CString::new(name), CString::new(value))
    {
        interpose::set_variable(&name, &value);
    }
}
