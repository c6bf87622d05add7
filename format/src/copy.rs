//! Copies a log for others to read, so that nothing goes with it that was not looked at.

use std::io::{self, Read, Seek, SeekFrom, Write};

use crate::Record;
use crate::layout::{HEADER_BYTES, MAGIC, State, Tag, WORD, word_at};

/// Writes each slot in its place, so the copy reads as the log did when its header was copied.
///
/// If the log grows meanwhile, so does the copy: cells of the ring that were written over before they
/// were copied are in batches at the new end.
///
/// `edit` sees each record and says whether it changed it; it may not make one longer. The bodies of
/// slots that were never committed, and all that follows the end or the first damage, become zeros.
pub fn copy_log(
    source: impl Read + Seek,
    sink: &mut impl Write,
    edit: impl FnMut(&mut Record) -> bool,
) -> io::Result<()> {
    copy(source, sink, edit, true)
}

/// As `copy_log`, for a later part of a log, which has no header.
pub fn copy_part(
    source: impl Read + Seek,
    sink: &mut impl Write,
    edit: impl FnMut(&mut Record) -> bool,
) -> io::Result<()> {
    copy(source, sink, edit, false)
}

fn copy(
    mut source: impl Read + Seek,
    sink: &mut impl Write,
    mut edit: impl FnMut(&mut Record) -> bool,
    has_header: bool,
) -> io::Result<()> {
    let length = source.seek(SeekFrom::End(0))?;
    source.rewind()?;
    let (mut word, mut body) = (Vec::new(), Vec::new());
    let mut is_intact =
        !has_header || (fill(&mut source, &mut body, HEADER_BYTES)? && body.starts_with(&MAGIC));
    sink.write_all(&body)?;
    let (mut at, mut doubted) = (body.len() as u64, None);
    while is_intact {
        fill(&mut source, &mut word, WORD)?;
        let tag = word_at(&word, 0).and_then(Tag::decode);
        let wanted = tag.map_or(0, |tag| tag.slot_bytes() - WORD);
        let is_sound =
            fill(&mut source, &mut body, wanted)? && tag.is_some_and(|tag| tag.vouches_for(&body));
        // The read may have been torn. `slots.rs` explains that, and has the same rule.
        if !is_sound && doubted.replace((at, tag)) != Some((at, tag)) {
            source.seek(SeekFrom::Start(at))?;
            continue;
        }
        is_intact = is_sound;
        match tag {
            Some(tag) if !is_sound || matches!(tag.state, State::Pending | State::Cancelled) => {
                body.fill(0)
            }
            Some(tag) if tag.state == State::Committed && rewrite(&mut body, &mut edit)? => {
                word.copy_from_slice(&Tag::new(tag.state, tag.words, &body).encode().to_le_bytes())
            }
            _ => {}
        }
        sink.write_all(&word)?;
        sink.write_all(&body)?;
        at += (word.len() + body.len()) as u64;
    }
    io::copy(&mut io::repeat(0).take(length.saturating_sub(at)), sink).map(drop)
}

/// Whether the source had that many bytes.
fn fill(source: &mut impl Read, buffer: &mut Vec<u8>, wanted: usize) -> io::Result<bool> {
    buffer.clear();
    source.take(wanted as u64).read_to_end(buffer).map(|found| found == wanted)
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
