//! Unpacks a file that anyone may have made. Only plain files with plain names are written.

use std::fmt;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;

use super::{LIMIT_VARIABLE, MAGIC, MANIFEST, Manifest, VERSION};
use crate::units::Bytes;

pub const MAX_FILES: usize = 100_000;
/// Of the files that are read into memory whole, together.
pub const MAX_JSON: Bytes = Bytes(256 << 20);
/// What may follow the last member: tar's two empty blocks, and padding.
const MAX_TRAILER: u64 = 1 << 20;

/// Reads as the rest of a sentence that begins with the file's name.
#[derive(Debug)]
pub enum Refusal {
    Empty,
    Foreign { start: Vec<u8> },
    Newer(u32),
    Cut,
    Damaged(String),
    TooLarge(Bytes),
    Unwritable(io::Error),
}

pub fn unpack(mut file: impl Read, folder: &Path, limit: Bytes) -> Result<Manifest, Refusal> {
    read_header(&mut file)?;
    let mut archive = tar::Archive::new(zstd::Decoder::new(file)?.single_frame());
    let (mut total, mut json, mut manifest) = (Bytes::ZERO, Bytes::ZERO, None);
    // Raw, or tar would read a long name of any length into memory.
    for (index, entry) in archive.entries()?.raw(true).enumerate() {
        let mut entry = entry?;
        let (name, size) = (plain_name(&entry)?, Bytes(entry.size()));
        total += size;
        json += if name.ends_with(".json") { size } else { Bytes::ZERO };
        match () {
            () if total > limit => return Err(Refusal::TooLarge(limit)),
            () if json > MAX_JSON => return damaged(format!("it has over {MAX_JSON} of JSON")),
            () if index >= MAX_FILES => return damaged(format!("it has over {MAX_FILES} files")),
            () if name == MANIFEST => {
                entry.read_to_end(manifest.insert(Vec::new()))?;
            }
            () => extract(&mut entry, &folder.join(name))?,
        }
    }
    // The checksum is at the frame's end.
    let mut decoder = archive.into_inner();
    let trailer = io::copy(&mut decoder.by_ref().take(MAX_TRAILER), &mut io::sink())?;
    if trailer == MAX_TRAILER || decoder.finish().read(&mut [0])? > 0 {
        return damaged("it goes on after its last file".to_owned());
    }
    let Some(manifest) = manifest else { return damaged(format!("it has no {MANIFEST}")) };
    serde_json::from_slice(&manifest).or_else(|cause| damaged(format!("in {MANIFEST}, {cause}")))
}

fn damaged<T>(cause: String) -> Result<T, Refusal> {
    Err(Refusal::Damaged(cause))
}

fn read_header(file: &mut impl Read) -> Result<(), Refusal> {
    let mut start = Vec::new();
    file.take(MAGIC.len() as u64 + 4).read_to_end(&mut start)?;
    let version = start.strip_prefix(&MAGIC).and_then(|rest| rest.first_chunk());
    match version.map(|bytes| u32::from_le_bytes(*bytes)) {
        Some(1..=VERSION) => Ok(()),
        Some(0) => damaged("its version is 0".to_owned()),
        Some(found) => Err(Refusal::Newer(found)),
        None if start.is_empty() => Err(Refusal::Empty),
        None if MAGIC.starts_with(&start) || start.starts_with(&MAGIC) => Err(Refusal::Cut),
        None => Err(Refusal::Foreign { start }),
    }
}

fn plain_name(entry: &tar::Entry<impl Read>) -> Result<String, Refusal> {
    let name = String::from_utf8_lossy(&entry.path_bytes()).into_owned();
    let is_plain = !name.is_empty() && !name.starts_with('.') && !name.contains('/');
    if is_plain && entry.header().entry_type().is_file() {
        return Ok(name);
    }
    damaged(format!("it holds {name:?}, which is not a plain file of a run"))
}

/// Keeps a fault of the disk apart from one of the file.
fn extract(entry: &mut impl Read, path: &Path) -> Result<(), Refusal> {
    let mut file = File::create_new(path).map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => Refusal::Damaged("it holds a file twice".to_owned()),
        _ => Refusal::Unwritable(cause),
    })?;
    let mut buffer = [0; 64 << 10];
    loop {
        match entry.read(&mut buffer)? {
            0 => return Ok(()),
            length => file.write_all(&buffer[..length]).map_err(Refusal::Unwritable)?,
        }
    }
}

impl From<io::Error> for Refusal {
    fn from(cause: io::Error) -> Self {
        match cause.kind() {
            ErrorKind::UnexpectedEof => Self::Cut,
            _ => Self::Damaged(cause.to_string()),
        }
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Empty => write!(out, "is empty"),
            Self::Foreign { start } if start.starts_with(b"PK\x03\x04") => {
                write!(out, "is a zip archive; unzip it, and name the packed file within")
            }
            Self::Foreign { start } if start.starts_with(b"GPUTRACE") => {
                write!(out, "is a file with one process's log; name the run's folder")
            }
            Self::Foreign { .. } => {
                write!(out, "is a file, but not one that `gputrace pack` wrote")
            }
            Self::Newer(found) => write!(
                out,
                "has packed version {found}, and this gputrace reads up to version {VERSION}; upgrade gputrace"
            ),
            Self::Cut => write!(out, "is cut short; copy or download it again"),
            Self::Damaged(cause) => write!(out, "is damaged: {}", crate::text::plain(cause)),
            Self::TooLarge(limit) => {
                write!(out, "unpacks to more than {limit}; if you trust it, raise {LIMIT_VARIABLE}")
            }
            Self::Unwritable(cause) => {
                write!(out, "cannot be unpacked: {cause}; set TMPDIR to a folder with room")
            }
        }
    }
}
