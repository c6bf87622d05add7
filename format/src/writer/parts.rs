//! Where a log goes on once its first file is closed: in files of one size, which a collector deletes
//! when it has compacted them. Offsets run on from file to file, and no slot lies in two.
//!
//! Nothing here waits or allocates, since a signal handler may append a record.

use std::ffi::{CStr, CString};
use std::fmt::Write;
use std::io;
use std::path::Path;
use std::sync::{RwLock, RwLockReadGuard};

use arrayvec::ArrayString;
use rustix::fs::OFlags;
use rustix::path::Arg;

use crate::file::File;
use crate::mapping::{Mapping, WRITING};
use crate::run_directory::PART_EXTENSION;

/// The largest slot fits twice.
pub const PART_BYTES: usize = 1 << 20;
/// A free holds its part until the call returns, and meanwhile the others can move on.
const WINDOWS: usize = 4;

type Window = Option<(usize, Mapping)>;

pub struct Parts {
    folder: CString,
    stem: String,
    /// The parts that are mapped, with their numbers. These locks are only ever tried.
    windows: [RwLock<Window>; WINDOWS],
}

/// Keeps a part mapped.
pub enum Lease<'a> {
    Shared(RwLockReadGuard<'a, Window>),
    /// The part's window was in use for another.
    Own(Mapping),
}

impl Lease<'_> {
    pub fn mapping(&self) -> Option<&Mapping> {
        match self {
            Self::Shared(window) => window.as_ref().map(|(_, mapping)| mapping),
            Self::Own(mapping) => Some(mapping),
        }
    }
}

impl Parts {
    pub fn of(log: &Path) -> io::Result<Self> {
        let folder = log.parent().filter(|folder| *folder != Path::new(""));
        Ok(Self {
            folder: folder.unwrap_or(Path::new(".")).into_c_str()?.into_owned(),
            stem: log.file_stem().unwrap_or_default().to_string_lossy().into_owned(),
            windows: Default::default(),
        })
    }

    /// Makes the part's file if it is not there.
    pub fn open(&self, number: usize) -> Option<File> {
        let mut name = ArrayString::<128>::new();
        write!(name, "{}.{number}.{PART_EXTENSION}\0", self.stem).ok()?;
        let name = CStr::from_bytes_with_nul(name.as_bytes()).ok()?;
        let folder = File::open(&self.folder, OFlags::PATH | OFlags::DIRECTORY).ok()?;
        folder.open_within(name, OFlags::CREATE | OFlags::RDWR | WRITING).ok()
    }

    pub fn mapped(&self, number: usize) -> Option<Lease<'_>> {
        let window = self.windows[number % WINDOWS].try_read().ok()?;
        window.as_ref().is_some_and(|(own, _)| *own == number).then_some(Lease::Shared(window))
    }

    /// Shares a part that was just mapped, and unmaps the earlier ones that nobody is using. Gives the
    /// mapping back if its window is taken.
    pub fn share(&self, number: usize, mapping: Mapping) -> Option<Mapping> {
        let mut unshared = Some(mapping);
        for (index, window) in self.windows.iter().enumerate() {
            if let Ok(mut window) = window.try_write()
                && window.as_ref().is_none_or(|(own, _)| *own < number)
            {
                *window = unshared.take_if(|_| index == number % WINDOWS).map(|it| (number, it));
            }
        }
        unshared
    }
}
