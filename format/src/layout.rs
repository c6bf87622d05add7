//! The bytes of a log: a header, then slots, each a tag word and a body padded to whole words.

pub const MAGIC: [u8; 8] = *b"GPUTRACE";
/// The version that this build writes, and the newest that it reads.
pub const VERSION: u32 = 1;

pub const WORD: usize = 8;
pub const HEADER_BYTES: usize = 64;
pub const VERSION_AT: usize = 8;
/// The start of a slot at or before the end of the log. A log that ends before it was cut.
pub const CURSOR_AT: usize = 16;
/// How many records were not written.
pub const DROPPED_AT: usize = 24;
/// When the writer gave up; zero while it has not.
pub const STOPPED_AT: usize = 32;

/// A body is the time, in a word, and then the encoded record.
pub const MAX_BODY_WORDS: usize = u16::MAX as usize;

/// No one flipped bit turns a state into another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    /// Being written, or left by a killed writer.
    Pending = 0x5a5a,
    Committed = 0xc3c3,
    /// The call that it announced failed.
    Cancelled = 0x9669,
}

/// The word before a body. It is never zero, so zero marks the end of the log.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    pub state: State,
    pub words: u16,
    checksum: u32,
}

impl Tag {
    /// Only a committed slot's checksum covers its body.
    pub fn new(state: State, words: u16, body: &[u8]) -> Self {
        let mut hasher = crc32fast::Hasher::new_with_initial(u32::from(words));
        hasher.update(if state == State::Committed { body } else { &[0] });
        Self { state, words, checksum: hasher.finalize() }
    }

    pub fn decode(word: u64) -> Option<Self> {
        let state = [State::Committed, State::Pending, State::Cancelled]
            .into_iter()
            .find(|state| *state as u16 == word as u16)?;
        Some(Self { state, words: (word >> 16) as u16, checksum: (word >> 32) as u32 })
    }

    pub fn encode(self) -> u64 {
        self.state as u64 | u64::from(self.words) << 16 | u64::from(self.checksum) << 32
    }

    pub fn vouches_for(self, body: &[u8]) -> bool {
        self == Self::new(self.state, self.words, body)
    }

    pub fn slot_bytes(self) -> usize {
        WORD + usize::from(self.words) * WORD
    }
}
