//! Reads a log as it was when its header was read, up to its first damage.

use std::io::{self, Read, Seek};

use crate::layout::{
    CURSOR_AT, Count, DROPPED_AT, EVENTS_AT, HEADER_BYTES, MAGIC, STOPPED_AT, State, VERSION,
    VERSION_AT, WORD,
};
use crate::slots::{Halt, Slots};
use crate::tensors::Stream;
use crate::{Bookmark, Record, Routine, Time};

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

struct Header {
    /// The log's length and its count of tensor events. If either is damaged it has no bound, so
    /// reading goes on until it meets what looks like damage.
    cursor: u64,
    events: u64,
    /// How the log ends if all of it is intact.
    intact: Ending,
}

/// It buffers by itself.
pub struct Reader<R> {
    source: R,
    header: Header,
    slots: Slots,
    tensors: Option<Box<Stream>>,
    /// The next record, or why there is none, while earlier tensor events go first.
    held: Option<Next>,
    latest: Time,
    /// The writer may yet finish what it has begun, so the log ends there for now.
    live: bool,
    is_behind: bool,
}

/// The error is `None` at the end of the log.
type Next = Result<(Time, Record), Option<Halt>>;

impl<R: Read + Seek> Reader<R> {
    pub fn open(mut source: R) -> Result<Self, OpenError> {
        Ok(Self {
            header: Header::read(&mut source)?,
            source,
            slots: Slots::new(HEADER_BYTES as u64),
            tensors: None,
            held: None,
            latest: Time(0),
            live: false,
            is_behind: false,
        })
    }

    /// Takes in what was appended since. Pass `live` while the writer lives.
    pub fn resume(&mut self, live: bool) -> Result<(), OpenError> {
        self.header = Header::read(&mut self.source)?;
        self.slots.refresh();
        self.tensors.iter_mut().for_each(|tensors| tensors.refresh());
        self.held.take_if(|held| held.is_err());
        (self.live, self.is_behind) = (live, false);
        Ok(())
    }

    /// Where it has got to.
    pub fn bookmark(&mut self) -> Bookmark {
        let (source, position) = (&mut self.source, self.slots.position);
        Bookmark {
            position,
            latest: self.latest,
            unused: None,
            held: self.held.clone().and_then(Result::ok),
            tensors: self.tensors.as_mut().map(|tensors| tensors.bookmark(source, position)),
        }
    }

    /// Goes on from where an earlier reader of this log had got to. Gives the record that it left unused.
    pub fn go_to(&mut self, bookmark: Bookmark) -> Option<(Time, Record)> {
        (self.slots, self.latest) = (Slots::new(bookmark.position), bookmark.latest);
        self.held = bookmark.held.map(Ok);
        self.tensors = bookmark.tensors.map(|tensors| Box::new(Stream::at(tensors)));
        bookmark.unused
    }

    /// Whether something that is still being written hides what follows it.
    pub fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// About how much of the log is still to be read.
    pub fn bytes_left(&self) -> u64 {
        let batches = self.tensors.as_ref().map_or(u64::MAX, |tensors| tensors.position());
        self.header.cursor.saturating_sub(self.slots.position.min(batches))
    }

    /// The next record. Times never fall: where threads took theirs out of order, the order in the
    /// log decides. After an [`Ending`], only a resume reads on.
    #[inline]
    pub fn read(&mut self) -> Result<(Time, Record), Ending> {
        let next = match self.tensors {
            None => self.next_record(),
            Some(_) => self.next_merged(),
        };
        match next {
            Ok((time, record)) => {
                self.latest = self.latest.max(time);
                Ok((self.latest, record))
            }
            Err(None) => Err(self.header.intact.clone()),
            Err(Some(Halt::Damaged(damage))) => Err(Ending::Damaged(damage)),
            Err(Some(Halt::Waiting(_))) => {
                self.is_behind = true;
                Err(Ending::Whole)
            }
        }
    }

    /// Adds at most `room` of the records that `read` would give next, as long as they are routine and
    /// no later than `until`. This is the quick way through a stretch of allocations or tensors.
    pub fn read_routine(&mut self, records: &mut Vec<(Time, Routine)>, room: usize, until: Time) {
        if self.latest > until {
            return;
        }
        let mut latest = self.latest;
        let mut in_order = |(time, routine): (Time, Routine)| {
            latest = latest.max(time);
            (latest, routine)
        };
        match (&mut self.tensors, &self.held) {
            (None, _) => {
                for _ in 0..room {
                    if self.slots.position >= self.header.cursor {
                        break;
                    }
                    let Some(next) = self.slots.next_routine(until) else { break };
                    records.push(in_order(next));
                }
            }
            (Some(tensors), Some(held)) => {
                let (bound, events) = (bound_of(held), self.header.events);
                let is_due = |number, time| number < events && time < bound && time <= until;
                records.extend(tensors.take_while(room, is_due).map(in_order));
            }
            (Some(_), None) => {}
        }
        self.latest = latest;
    }

    #[inline]
    fn next_record(&mut self) -> Next {
        while self.slots.position < self.header.cursor {
            let slot = self.slots.next(&mut self.source, self.live)?;
            match slot.state {
                State::Committed => {
                    let record = slot.decode().ok_or(Halt::Damaged(Damage::Unknown(slot.at)))?;
                    return Ok((Time(slot.first_word()), record));
                }
                State::Ring if self.tensors.is_none() => {
                    self.tensors = Some(Box::new(Stream::new(slot.at)));
                    return self.next_merged();
                }
                _ => {}
            }
        }
        Err(None)
    }

    fn next_merged(&mut self) -> Next {
        let Some(bound) = self.held.as_ref().map(bound_of) else {
            self.held = Some(self.next_record());
            return self.next_merged();
        };
        if let Some(tensors) = self.tensors.as_mut().filter(|_| bound != Time(0))
            && tensors
                .peek(&mut self.source, self.header.events, self.live)?
                .is_some_and(|time| time < bound)
            && let Some((time, routine)) = tensors.take()
        {
            return Ok((time, Record::Memory(routine.memory())));
        }
        self.held.take().unwrap_or(Err(None))
    }
}

/// The tensor events before this time go ahead of the record that is held.
fn bound_of(held: &Next) -> Time {
    match held {
        Ok((time, _)) | Err(Some(Halt::Waiting(time))) => *time,
        // A boundary may be among what is lost.
        Err(Some(Halt::Damaged(_))) => Time(0),
        Err(None) => Time(u64::MAX),
    }
}

impl Header {
    /// A count that fails its check may be torn, so it is damaged only if the next read agrees.
    fn read(source: &mut (impl Read + Seek)) -> Result<Self, OpenError> {
        let header = Self::read_once(source)?;
        let is_bounded = header.cursor != u64::MAX && header.events != u64::MAX;
        if is_bounded { Ok(header) } else { Self::read_once(source) }
    }

    fn read_once(source: &mut (impl Read + Seek)) -> Result<Self, OpenError> {
        let mut header = [0; HEADER_BYTES];
        let read = source.rewind().and_then(|()| source.read_exact(&mut header));
        read.map_err(|error| match error.kind() {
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
        let count = |at| Some(Count(word(at))).filter(|count| count.is_intact()).map(Count::number);
        let cursor = count(CURSOR_AT).filter(|cursor| *cursor >= HEADER_BYTES as u64);
        let events = count(EVENTS_AT).unwrap_or(u64::MAX);
        Ok(Self { cursor: cursor.unwrap_or(u64::MAX), events, intact })
    }
}
