//! Reads a log's first file and its parts as one, and keeps none of them open. A run can have more
//! logs than a process has descriptors.

use std::fs::File;
use std::io::{Error, ErrorKind, Read, Result, Seek, SeekFrom};
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use crate::layout::{HEADER_BYTES, IN_FIRST_FILE, first_end};
use crate::run_directory::PART_EXTENSION;
use crate::writer::PART_BYTES;

pub struct LogFiles {
    first: PathBuf,
    /// Where the parts begin, once the first file is known to be closed.
    first_end: Option<u64>,
    offset: u64,
}

impl LogFiles {
    pub fn new(first: PathBuf) -> Self {
        Self { first, first_end: None, offset: 0 }
    }

    /// How many of the log's parts end at or before `offset`.
    pub fn parts_before(&mut self, offset: u64) -> Result<u64> {
        self.read_first_end(&File::open(&self.first)?)?;
        Ok(self.first_end.map_or(0, |end| offset.saturating_sub(end) / PART_BYTES as u64))
    }

    fn read_first_end(&mut self, first: &File) -> Result<()> {
        let mut header = [0; HEADER_BYTES];
        first.read_at(&mut header, 0)?;
        self.first_end = first_end(&header);
        Ok(())
    }

    fn read_here(&mut self, buffer: &mut [u8]) -> Result<usize> {
        if self.offset & IN_FIRST_FILE != 0 {
            return File::open(&self.first)?.read_at(buffer, self.offset - IN_FIRST_FILE);
        }
        let Some(first_end) = self.first_end else {
            let first = File::open(&self.first)?;
            let length = first.read_at(buffer, self.offset)?;
            // What was read may be the ring's, if the file was closed meanwhile.
            self.read_first_end(&first)?;
            return if self.first_end.is_some() { self.read_here(buffer) } else { Ok(length) };
        };
        let (path, at, end) = match self.offset.checked_sub(first_end) {
            None => (self.first.clone(), self.offset, first_end),
            Some(beyond) => {
                let size = PART_BYTES as u64;
                let part = self.first.with_extension(format!("{}.{PART_EXTENSION}", beyond / size));
                (part, beyond % size, size)
            }
        };
        let length = buffer.len().min((end - at) as usize);
        match File::open(path) {
            Err(cause) if cause.kind() == ErrorKind::NotFound => Ok(0),
            file => file?.read_at(&mut buffer[..length], at),
        }
    }
}

impl Read for LogFiles {
    fn read(&mut self, buffer: &mut [u8]) -> Result<usize> {
        let length = self.read_here(buffer)?;
        self.offset += length as u64;
        Ok(length)
    }
}

impl Seek for LogFiles {
    fn seek(&mut self, to: SeekFrom) -> Result<u64> {
        let SeekFrom::Start(offset) = to else { return Err(Error::from(ErrorKind::Unsupported)) };
        self.offset = offset;
        Ok(offset)
    }
}
