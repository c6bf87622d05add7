//! Lets the kernel say whether anybody still holds something.
//!
//! A holder has a read lock on one byte of a file. Such a lock belongs to the open file
//! description,
//! so it lasts while any descriptor or mapping of that description does. Held by a mapping, it
//! survives the closing of all descriptors, and ends at death or `exec`.

use crate::fork;
use crate::mapping::Mapping;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

pub fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}

/// Holds `byte` for as long as the descriptor, or a copy of it in any process, is open.
pub fn hold_by_descriptor(path: &Path, byte: usize) -> io::Result<File> {
    let file = open(path)?;
    lock_call(&file, libc::F_OFD_SETLK, libc::F_RDLCK, byte)?;
    Ok(file)
}

/// Holds `byte` for as long as this process has the mapping.
pub fn hold_by_mapping(path: &Path, byte: usize, bytes: u64) -> io::Result<Mapping> {
    fork::postponed(|| {
        let mapping = Mapping::of_file(&hold_by_descriptor(path, byte)?, bytes.max(1))?;
        mapping.keep_from_children();
        Ok(mapping)
    })
}

/// In doubt, the holder is taken to be there.
pub fn is_held(file: &File, byte: usize) -> bool {
    !matches!(lock_call(file, libc::F_OFD_GETLK, libc::F_WRLCK, byte), Ok(libc::F_UNLCK))
}

fn lock_call(file: &File, command: i32, kind: i32, byte: usize) -> io::Result<i32> {
    let mut lock =
        libc::flock { l_type: kind as i16, l_whence: 0, l_start: byte as i64, l_len: 1, l_pid: 0 };
    // SAFETY: the descriptor is open, and both commands take a `flock`.
    match unsafe { libc::fcntl(file.as_raw_fd(), command, &raw mut lock) } {
        0 => Ok(lock.l_type.into()),
        _ => Err(io::Error::last_os_error()),
    }
}
