//! What compaction kept of the older records of all of one boot's logs, and where each log goes on.
//!
//! It is one file, so one rename puts a whole compaction in force.

use serde::{Deserialize, Serialize};

use crate::layout::{MAGIC, VERSION, WORD, hash};
use crate::{Bookmark, Location, OpenError, Ordinal, Origin, Overhead, Record, Time};

/// The magic, the version, and a checksum of the rest.
const HEADER_BYTES: usize = 3 * WORD;

#[derive(Default, Serialize, Deserialize)]
pub struct Past {
    /// The length of the periods of which it keeps the lowest and the highest instant, as a power of two
    /// of nanoseconds.
    pub period: u32,
    /// Each log's name, and where it goes on unless it has ended. Entries name a log by its place here.
    pub logs: Vec<(String, Option<Bookmark>)>,
    /// Encoded one after another, each with the time since the one before.
    entries: Vec<u8>,
    #[serde(skip)]
    latest: Time,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Entry {
    Record(u32, Record),
    /// All that was held at this instant has been kept. Between two of these, more may have been held.
    Exact,
    /// What was left out of that log since its last record here.
    Skipped(u32, Skipped),
    /// How many such calls of that log were left out in all.
    Omitted(u32, Call, Origin, u64),
    /// The log has no more records. If its writer gave up: when, and how many records it dropped.
    End(u32, Option<(Time, u64)>),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Skipped {
    /// The driver's and tensors.
    pub allocations: u64,
    pub frees: u64,
    pub spans: u64,
    pub samples: u64,
}

/// The calls that reports count by their stacks.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Call {
    Allocation(Location),
    Tensor(Ordinal),
    Info(Location),
    Overhead(Overhead, Location),
    Failed { call: String, result: i32, place: Location },
}

#[derive(Debug, thiserror::Error)]
pub enum PastError {
    #[error(transparent)]
    Header(OpenError),
    #[error("it is damaged")]
    Damaged,
}

impl Entry {
    pub fn log(&self) -> Option<usize> {
        match *self {
            Self::Exact => None,
            Self::Record(log, _) | Self::Skipped(log, _) => Some(log as usize),
            Self::Omitted(log, ..) | Self::End(log, _) => Some(log as usize),
        }
    }
}

impl Past {
    /// Times must not fall.
    pub fn push(&mut self, time: Time, entry: &Entry) {
        let since = time.0.saturating_sub(self.latest.0);
        self.latest = self.latest.max(time);
        postcard::to_io(&(since, entry), &mut self.entries).expect("a vector takes any entry");
    }

    /// Gives back the memory of its entries.
    pub fn drop_entries(&mut self) {
        self.entries = Vec::new();
    }

    /// An entry that this release does not know is `None`, and is the last.
    pub fn entries(&self) -> impl Iterator<Item = Option<(Time, Entry)>> {
        let (mut rest, mut time) = (&self.entries[..], 0u64);
        std::iter::from_fn(move || {
            let bytes = Some(std::mem::take(&mut rest)).filter(|bytes| !bytes.is_empty())?;
            Some(postcard::take_from_bytes(bytes).ok().map(|((since, entry), after)| {
                (rest, time) = (after, time.saturating_add(since));
                (Time(time), entry)
            }))
        })
    }

    pub fn encode(&self) -> Vec<u8> {
        let body = postcard::to_stdvec(self).expect("a vector takes any past");
        let [version, checksum] = [VERSION.into(), hash(0, &body)].map(u64::to_le_bytes);
        [&MAGIC[..], &version, &checksum, &body].concat()
    }

    pub fn decode(bytes: &[u8]) -> Result<Self, PastError> {
        let (header, body) =
            bytes.split_first_chunk::<HEADER_BYTES>().ok_or(PastError::Header(OpenError::Cut))?;
        let word = |index: usize| u64::from_le_bytes(header.as_chunks().0[index]);
        match word(1) as u32 {
            _ if !header.starts_with(&MAGIC) => Err(PastError::Header(OpenError::Foreign)),
            found if found > VERSION => Err(PastError::Header(OpenError::Newer { found })),
            _ if word(2) != hash(0, body) => Err(PastError::Damaged),
            _ => postcard::from_bytes(body).map_err(|_| PastError::Damaged),
        }
    }
}
