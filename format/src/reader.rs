//! Reads a log from its start, up to its end or its first damage.

use std::io::{self, BufRead, Seek, SeekFrom};

use crate::layout::{
    CURSOR_AT, DROPPED_AT, HEADER_BYTES, MAGIC, STOPPED_AT, State, Tag, VERSION, VERSION_AT, WORD,
};
use crate::{Record, Time};

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("it is not a gputrace log")]
    Foreign,
    #[error("it is cut short within its header")]
    Cut,
    #[error(
        "it has format version {found}, and this gputrace reads up to version {VERSION}; upgrade gputrace"
    )]
    Newer { found: u32 },
    #[error(transparent)]
    Io(io::Error),
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Damage {
    #[error("is cut short at byte {0}")]
    Cut(u64),
    #[error("is damaged at byte {0}")]
    Corrupt(u64),
    #[error("has a record at byte {0} that this gputrace does not know")]
    Unknown(u64),
    #[error("could not be read past byte {0}: {1}")]
    Unreadable(u64, io::ErrorKind),
}

/// Why a log has no more records.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ending {
    Whole,
    /// The writer gave up at that time.
    Stopped {
        at: Time,
        dropped: u64,
    },
    Damaged(Damage),
}

pub struct Reader<R> {
    source: R,
    position: u64,
    cursor: u64,
    /// How the log ends if all of it is intact.
    intact: Ending,
    latest: Time,
    body: Vec<u8>,
    /// The writer may yet commit a pending slot, so the log ends there for now.
    live: bool,
}

impl<R: BufRead> Reader<R> {
    pub fn open(mut source: R) -> Result<Self, OpenError> {
        let (cursor, intact) = read_header(&mut source)?;
        let position = HEADER_BYTES as u64;
        Ok(Self {
            source,
            position,
            cursor,
            intact,
            latest: Time(0),
            body: Vec::new(),
            live: false,
        })
    }

    /// Takes in what was appended since [`Ending::Whole`]. Pass `live` while the writer lives.
    pub fn resume(&mut self, live: bool) -> Result<(), OpenError>
    where
        R: Seek,
    {
        self.source.rewind().map_err(OpenError::Io)?;
        (self.cursor, self.intact) = read_header(&mut self.source)?;
        self.live = live;
        self.source.seek(SeekFrom::Start(self.position)).map(drop).map_err(OpenError::Io)
    }

    /// Whether a slot that is still being written hides later ones.
    pub fn is_behind(&self) -> bool {
        self.position < self.cursor
    }

    /// The next committed record. Times never fall: where threads took theirs out of order, the
    /// order in the log decides. After an [`Ending`], only a resume reads on.
    pub fn read(&mut self) -> Result<(Time, Record), Ending> {
        loop {
            let at = self.position;
            let mut word = [0; WORD];
            let read = self.source.read_exact(&mut word);
            read.map_err(|error| self.ending_at(at, &error))?;
            let tag = match u64::from_le_bytes(word) {
                0 if at >= self.cursor => return Err(self.intact.clone()),
                word => Tag::decode(word).ok_or(Ending::Damaged(Damage::Corrupt(at)))?,
            };
            if self.live && tag.state == State::Pending {
                return Err(Ending::Whole);
            }
            self.body.resize(tag.slot_bytes() - WORD, 0);
            let read = self.source.read_exact(&mut self.body);
            read.map_err(|error| self.ending_at(at, &error))?;
            if !tag.vouches_for(&self.body) {
                // Past the cursor, this is a live writer at work, not damage.
                let live = at >= self.cursor;
                return Err(if live {
                    self.intact.clone()
                } else {
                    Ending::Damaged(Damage::Corrupt(at))
                });
            }
            self.position += tag.slot_bytes() as u64;
            if tag.state == State::Committed {
                return self.decode().ok_or(Ending::Damaged(Damage::Unknown(at)));
            }
        }
    }

    fn decode(&mut self) -> Option<(Time, Record)> {
        let (time, encoded) = self.body.split_first_chunk()?;
        self.latest = self.latest.max(Time(u64::from_le_bytes(*time)));
        Some((self.latest, postcard::from_bytes(encoded).ok()?))
    }

    fn ending_at(&self, at: u64, error: &io::Error) -> Ending {
        match error.kind() {
            io::ErrorKind::UnexpectedEof if at >= self.cursor => self.intact.clone(),
            io::ErrorKind::UnexpectedEof => Ending::Damaged(Damage::Cut(at)),
            kind => Ending::Damaged(Damage::Unreadable(at, kind)),
        }
    }
}

/// The cursor, and how the log ends if all of it is intact.
fn read_header(source: &mut impl BufRead) -> Result<(u64, Ending), OpenError> {
    let mut header = [0; HEADER_BYTES];
    source.read_exact(&mut header).map_err(|error| match error.kind() {
        io::ErrorKind::UnexpectedEof => OpenError::Cut,
        _ => OpenError::Io(error),
    })?;
    let word = |at: usize| u64::from_le_bytes(header.as_chunks().0[at / WORD]);
    match word(VERSION_AT) as u32 {
        _ if header[..WORD] != MAGIC => return Err(OpenError::Foreign),
        0 => return Err(OpenError::Foreign),
        found if found > VERSION => return Err(OpenError::Newer { found }),
        _ => {}
    }
    let intact = match (word(STOPPED_AT), word(DROPPED_AT)) {
        (0, 0) => Ending::Whole,
        (at, dropped) => Ending::Stopped { at: Time(at), dropped },
    };
    Ok((word(CURSOR_AT), intact))
}
