//! Reads a file without keeping it open. A run can have more logs than a process has descriptors.

use std::fs::File;
use std::io::{Error, ErrorKind, Read, Result, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

pub struct Chunks {
    path: PathBuf,
    offset: u64,
}

impl Chunks {
    pub fn new(path: PathBuf) -> Self {
        Self { path, offset: 0 }
    }
}

impl Read for Chunks {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let length = File::open(&self.path)?.read_at(buffer, self.offset)?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl Seek for Chunks {
    fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        let SeekFrom::Start(offset) = to else { return Err(Error::from(ErrorKind::Unsupported)) };
        self.offset = offset;
        Ok(offset)
    }
}
