//! The file that holds the tables, and the lock on them.

use super::presence;
use super::tables::Tables;
use crate::mapping::Mapping;
use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::mem::MaybeUninit;
use std::ops::{Deref, DerefMut};
use std::path::Path;

#[repr(C)]
struct Layout {
    mutex: libc::pthread_mutex_t,
    tables: Tables,
}

const BYTES: u64 = size_of::<Layout>() as u64;

pub struct Store(Mapping);

pub struct Locked<'a>(&'a Store);

impl Store {
    pub fn open(path: &Path) -> io::Result<Self> {
        let file = presence::open(path)?;
        if file.metadata()?.len() != BYTES {
            return Err(io::Error::other("it was not written by this version"));
        }
        Mapping::of_file(&file, BYTES).map(Self)
    }

    /// The file appears whole or not at all. If another process is faster, its file stays.
    pub fn create(path: &Path, capacities: &[u64]) -> io::Result<()> {
        // SAFETY: `gettid` has no preconditions.
        let thread = unsafe { libc::syscall(libc::SYS_gettid) };
        let draft = path.with_extension(format!("draft-{thread}"));
        File::create(&draft)?.set_len(BYTES)?;
        let store = Self::open(&draft)?;
        let mut attributes = MaybeUninit::uninit();
        // SAFETY: the attributes are initialised first, and nobody else has the draft.
        unsafe {
            libc::pthread_mutexattr_init(attributes.as_mut_ptr());
            libc::pthread_mutexattr_setpshared(
                attributes.as_mut_ptr(),
                libc::PTHREAD_PROCESS_SHARED,
            );
            libc::pthread_mutexattr_setrobust(attributes.as_mut_ptr(), libc::PTHREAD_MUTEX_ROBUST);
            libc::pthread_mutex_init(store.mutex(), attributes.as_ptr());
        }
        store.lock().install_cards(capacities);
        let linked = fs::hard_link(&draft, path);
        fs::remove_file(&draft)?;
        match linked {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
            other => other,
        }
    }

    pub fn lock(&self) -> Locked<'_> {
        loop {
            // A waiter that is killed just after being woken takes the wake-up with it.
            let deadline = std::time::UNIX_EPOCH.elapsed().unwrap_or_default()
                + std::time::Duration::from_millis(20);
            let deadline = libc::timespec {
                tv_sec: deadline.as_secs() as _,
                tv_nsec: deadline.subsec_nanos().into(),
            };
            // SAFETY: the mutex was initialised before the file got its name.
            match unsafe { libc::pthread_mutex_timedlock(self.mutex(), &deadline) } {
                0 => return Locked(self),
                libc::EOWNERDEAD => {
                    // SAFETY: this result means that we now own the mutex.
                    unsafe { libc::pthread_mutex_consistent(self.mutex()) };
                    let mut tables = Locked(self);
                    tables.recount();
                    return tables;
                }
                error => {
                    assert_eq!(error, libc::ETIMEDOUT, "the simulator's state file is damaged")
                }
            }
        }
    }

    fn mutex(&self) -> *mut libc::pthread_mutex_t {
        self.0.start() as _
    }

    fn tables(&self) -> *mut Tables {
        (self.0.start() as usize + std::mem::offset_of!(Layout, tables)) as _
    }
}

impl Deref for Locked<'_> {
    type Target = Tables;

    fn deref(&self) -> &Tables {
        // SAFETY: we own the mutex, and the tables are plain integers.
        unsafe { &*self.0.tables() }
    }
}

impl DerefMut for Locked<'_> {
    fn deref_mut(&mut self) -> &mut Tables {
        // SAFETY: as in `deref`.
        unsafe { &mut *self.0.tables() }
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        // SAFETY: this thread locked it.
        unsafe { libc::pthread_mutex_unlock(self.0.mutex()) };
    }
}
