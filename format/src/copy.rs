//! Copies a log for others to read, so that nothing goes with it that was not looked at.

use std::io::{self, Read, Write};

use crate::Record;
use crate::layout::{HEADER_BYTES, MAGIC, State, Tag, WORD};

/// Writes exactly `length` bytes, with each slot in its place, so the copy reads as the log did.
///
/// `edit` sees each record and says whether it changed it; it may not make one longer. The bodies of
/// slots that were never committed, and all that follows the end or the first damage, become zeros.
pub fn copy_log(
    source: impl Read,
    length: u64,
    sink: &mut impl Write,
    edit: impl FnMut(&mut Record) -> bool,
) -> io::Result<()> {
    copy(source, length, sink, edit, true)
}

/// As `copy_log`, for a later part of a log, which has no header.
pub fn copy_part(
    source: impl Read,
    length: u64,
    sink: &mut impl Write,
    edit: impl FnMut(&mut Record) -> bool,
) -> io::Result<()> {
    copy(source, length, sink, edit, false)
}

fn copy(
    source: impl Read,
    length: u64,
    sink: &mut impl Write,
    mut edit: impl FnMut(&mut Record) -> bool,
    has_header: bool,
) -> io::Result<()> {
    let mut source = source.take(length);
    let mut left = length;
    let mut put = |bytes: &[u8]| {
        left -= bytes.len() as u64;
        sink.write_all(bytes)
    };
    let (mut word, mut body) = (Vec::new(), Vec::new());
    let mut fill = |buffer: &mut Vec<u8>, wanted: usize| {
        buffer.clear();
        source.by_ref().take(wanted as u64).read_to_end(buffer).map(|found| found == wanted)
    };
    let mut is_intact = !has_header || (fill(&mut body, HEADER_BYTES)? && body.starts_with(&MAGIC));
    put(&body)?;
    while is_intact {
        fill(&mut word, WORD)?;
        let tag = word.first_chunk().and_then(|word| Tag::decode(u64::from_le_bytes(*word)));
        let Some(mut tag) = tag else {
            put(&word)?;
            break;
        };
        is_intact = fill(&mut body, tag.slot_bytes() - WORD)? && tag.vouches_for(&body);
        if !is_intact || matches!(tag.state, State::Pending | State::Cancelled) {
            body.fill(0);
        } else if tag.state == State::Committed && rewrite(&mut body, &mut edit)? {
            tag = Tag::new(tag.state, tag.words, &body);
        }
        put(&tag.encode().to_le_bytes())?;
        put(&body)?;
    }
    io::copy(&mut io::repeat(0).take(left), sink).map(drop)
}

fn rewrite(body: &mut [u8], edit: &mut impl FnMut(&mut Record) -> bool) -> io::Result<bool> {
    let Some(encoded) = body.get_mut(WORD..) else { return Ok(false) };
    let Ok(mut record) = postcard::from_bytes(encoded) else { return Ok(false) };
    let is_changed = edit(&mut record);
    if is_changed {
        encoded.fill(0);
        postcard::to_slice(&record, encoded).map_err(|_| io::ErrorKind::InvalidInput)?;
    }
    Ok(is_changed)
}
