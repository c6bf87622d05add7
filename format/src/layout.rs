//! The bytes of a log: a header, then slots, each a tag word and a body padded to whole words.

use twox_hash::XxHash3_64;

pub const MAGIC: [u8; 8] = *b"GPUTRACE";
/// The newest version that this build reads. It adds what compaction needs.
pub const VERSION: u32 = 2;
/// A log has this version until it goes on in parts.
pub const FIRST_VERSION: u32 = 1;

pub const WORD: usize = 8;
pub const HEADER_BYTES: usize = 64;
pub const VERSION_AT: usize = 8;
/// The end of the last slot, as a [`Count`].
pub const CURSOR_AT: usize = 16;
/// How many records were not written.
pub const DROPPED_AT: usize = 24;
/// When the writer gave up; zero while it has not.
pub const STOPPED_AT: usize = 32;
/// How many tensor events there have been, as a [`Count`].
pub const EVENTS_AT: usize = 40;
/// From version 2: the offset at which the log goes on in parts, as a [`Count`].
pub const FIRST_END_AT: usize = 48;

/// Marks an offset as one in the first file, even if it is past the end of that file's records.
pub const IN_FIRST_FILE: u64 = 1 << 62;

pub const MAX_BODY_WORDS: usize = u16::MAX as usize;

/// A number with check bits below it, so that a larger number is still a larger word.
#[derive(Clone, Copy)]
pub struct Count(pub u64);

impl Count {
    const PRIME: u64 = 65_521;

    pub fn of(number: u64) -> Self {
        Self((number << 16) | (number % Self::PRIME))
    }

    pub fn number(self) -> u64 {
        self.0 >> 16
    }

    pub fn is_intact(self) -> bool {
        Self::of(self.number()).0 == self.0
    }
}

/// `None` if the bytes end before that word does.
#[inline(always)]
pub fn word_at(bytes: &[u8], at: usize) -> Option<u64> {
    bytes.get(at..)?.first_chunk().copied().map(u64::from_le_bytes)
}

/// Where the log with that header goes on in parts, if it does.
pub fn first_end(header: &[u8]) -> Option<u64> {
    let end = Count(word_at(header, FIRST_END_AT)?);
    (word_at(header, VERSION_AT)? as u32 > FIRST_VERSION && end.is_intact() && end.number() != 0)
        .then(|| end.number())
}

/// No one flipped bit turns a state into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Being written, or left by a killed writer.
    Pending = 0x5a5a,
    /// A time, in a word, and then a record.
    Committed = 0xc3c3,
    /// The call that it announced failed.
    Cancelled = 0x9669,
    /// A part of the ring of tensor events: its number, in a word, and then cells that go on changing.
    /// In a part of a log it has no cells, and above the number's 8 bits it has the offset of the slot
    /// in the first file that has them.
    Ring = 0x6996,
    /// A time, in a word, and then what was kept of a stretch of the ring.
    Batch = 0x3c3c,
}

impl State {
    /// How much of a body of that length the checksum covers.
    #[inline]
    pub fn checked_bytes(self, length: usize) -> usize {
        match self {
            Self::Committed | Self::Batch => length,
            Self::Ring => length.min(WORD),
            Self::Pending | Self::Cancelled => 0,
        }
    }
}

/// The word before a body. It is never zero, so zero marks a free slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub state: State,
    pub words: u16,
    checksum: u32,
}

impl Tag {
    #[inline(always)]
    pub fn new(state: State, words: u16, body: &[u8]) -> Self {
        let seed = Self { state, words, checksum: 0 }.encode();
        let checksum = hash(seed, &body[..state.checked_bytes(body.len())]) as u32;
        Self { state, words, checksum }
    }

    #[inline]
    pub fn decode(word: u64) -> Option<Self> {
        let state = [State::Committed, State::Pending, State::Cancelled, State::Ring, State::Batch]
            .into_iter()
            .find(|state| *state as u16 == word as u16)?;
        Some(Self { state, words: (word >> 16) as u16, checksum: (word >> 32) as u32 })
    }

    /// As `decode`, for the one state that nearly every slot has.
    #[inline]
    pub fn committed(word: u64) -> Option<Self> {
        let (state, words, checksum) = (State::Committed, (word >> 16) as u16, (word >> 32) as u32);
        (word as u16 == state as u16).then_some(Self { state, words, checksum })
    }

    #[inline]
    pub fn encode(self) -> u64 {
        self.state as u64 | u64::from(self.words) << 16 | u64::from(self.checksum) << 32
    }

    #[inline(always)]
    pub fn vouches_for(self, body: &[u8]) -> bool {
        self == Self::new(self.state, self.words, body)
    }

    #[inline]
    pub fn slot_bytes(self) -> usize {
        WORD + usize::from(self.words) * WORD
    }
}

#[inline]
pub fn hash(seed: u64, bytes: &[u8]) -> u64 {
    XxHash3_64::oneshot_with_seed(seed, bytes)
}
