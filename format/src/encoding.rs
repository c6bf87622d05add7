//! Encodes and decodes the two records that a program makes most: a plain allocation and its free.
//!
//! The bytes are postcard's. postcard writes them one at a time, and the checksum must then wait to
//! read them as words. Here they are put together as words from the start, and taken apart as words.

use crate::layout::{WORD, word_at};
use crate::{Key, Kind, Location, Memory, Ordinal, Record, Routine, StackId};

/// The numbers of the variants, which a released version never changes.
const MEMORY: u64 = 7;
const ALLOCATE: u64 = 0;
const RELEASE: u64 = 1;
const POINTER: u64 = 0;
const DEVICE: u64 = 0;
const NONE: u64 = 0;
const SOME: u64 = 1;

/// The longest record has 49 bytes, and a push may write to the word after its last.
const CAPACITY: usize = 8;

#[derive(Default)]
pub struct Encoded {
    words: [u64; CAPACITY],
    bytes: usize,
}

impl Encoded {
    /// `false` for any other record, and for one with a number of more than 56 bits.
    #[inline(always)]
    pub fn fill(&mut self, record: &Record) -> bool {
        match *record {
            Record::Memory(Memory::Release { key: Key::Pointer(address) }) if fits(address) => {
                self.push(MEMORY | RELEASE << 8 | POINTER << 16, 3);
                self.number(address);
            }
            Record::Memory(Memory::Allocate {
                key: Key::Pointer(address),
                bytes,
                kind,
                place: Location::Device(Ordinal(device @ ..0x80)),
                context: Some(context),
                pool: None,
                origin,
            }) if fits(address | bytes | context) => {
                self.push(MEMORY | ALLOCATE << 8 | POINTER << 16, 3);
                self.number(address);
                self.number(bytes);
                self.push(kind as u64 | DEVICE << 8 | u64::from(device) << 16 | SOME << 24, 4);
                self.number(context);
                self.push(NONE, 1);
                self.number(origin.thread.into());
                self.push(origin.stack.0, WORD);
            }
            _ => return false,
        }
        true
    }

    /// Padded with zeros.
    #[inline]
    pub fn words(&self) -> &[u64] {
        &self.words[..self.bytes.div_ceil(WORD)]
    }

    /// Appends the low bytes of `value`, whose others are zero.
    #[inline(always)]
    fn push(&mut self, value: u64, bytes: usize) {
        let (word, shift) = (self.bytes / WORD, self.bytes % WORD * 8);
        self.words[word] |= value << shift;
        self.words[word + 1] = value >> 1 >> (63 - shift);
        self.bytes += bytes;
    }

    /// Seven bits to a byte, and the eighth set in each byte but the last.
    #[inline(always)]
    fn number(&mut self, value: u64) {
        let more = (value | 1).ilog2() as usize / 7;
        let halves = (value & 0x0fff_ffff) | (value >> 28) << 32;
        let quarters = (halves & 0x0000_3fff_0000_3fff) | (halves & 0x0fff_c000_0fff_c000) << 2;
        let septets = (quarters & 0x007f_007f_007f_007f) | (quarters & 0x3f80_3f80_3f80_3f80) << 1;
        self.push(septets | (0x8080_8080_8080_8080 & ((1 << (8 * more)) - 1)), more + 1);
    }
}

#[inline]
fn fits(value: u64) -> bool {
    value < 1 << 56
}

/// The record that the bytes begin with, if it is one of the two. They must go on for a word past
/// its end, since each step reads a whole word.
#[inline(always)]
pub fn decode(bytes: &[u8]) -> Option<(Routine, usize)> {
    const KINDS: [Kind; 3] = [Kind::Plain, Kind::Pitched, Kind::Managed];
    let mut decoder = Decoder::new(bytes);
    let (start, address) = (decoder.take(3)?, decoder.number()?);
    let routine = if start == MEMORY | RELEASE << 8 | POINTER << 16 {
        Routine::Release { address }
    } else if start == MEMORY | ALLOCATE << 8 | POINTER << 16 {
        let (bytes, middle) = (decoder.number()?, decoder.take(4)?);
        let (context, pool) = (decoder.number()?, decoder.take(1)?);
        if middle & 0xff80_ff00 != DEVICE << 8 | SOME << 24 || pool != NONE {
            return None;
        }
        let (kind, device) = (*KINDS.get(middle as usize & 0xff)?, (middle >> 16) as u8);
        let (thread, stack) = (decoder.number()?.try_into().ok()?, StackId(decoder.take(WORD)?));
        Routine::Allocate { address, bytes, context, stack, thread, device, kind }
    } else {
        return None;
    };
    Some((routine, decoder.at))
}

/// Takes postcard's bytes apart a word at a time, so it gives up within a word of their end.
pub struct Decoder<'a> {
    bytes: &'a [u8],
    at: usize,
}

impl<'a> Decoder<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, at: 0 }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        &self.bytes[self.at..]
    }

    #[inline(always)]
    pub fn take(&mut self, bytes: usize) -> Option<u64> {
        let word = word_at(self.bytes, self.at)?;
        self.at += bytes;
        Some(word & (u64::MAX >> (64 - 8 * bytes)))
    }

    /// The reverse of [`Encoded::number`].
    #[inline(always)]
    pub fn number(&mut self) -> Option<u64> {
        let word = word_at(self.bytes, self.at)?;
        if word & 0x80 == 0 {
            return self.take(1);
        }
        let length = (!word & 0x8080_8080_8080_8080).trailing_zeros() as usize / 8 + 1;
        let septets = if length <= WORD { self.take(length)? } else { return None };
        let quarters = (septets & 0x007f_007f_007f_007f) | (septets & 0x7f00_7f00_7f00_7f00) >> 1;
        let halves = (quarters & 0x0000_3fff_0000_3fff) | (quarters & 0x3fff_0000_3fff_0000) >> 2;
        Some((halves & 0x0fff_ffff) | (halves >> 32) << 28)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::Origin;
    use crate::arbitrary::{number, seeded};

    proptest! {
           #![proptest_config(ProptestConfig { cases: 4000, ..seeded() })]

           #[test]
           fn the_bytes_are_postcards(
               [address, bytes, context, thread] in [number(), number(), number(), number()],
               kind in prop::sample::select(&[Kind::Plain, Kind::Managed, Kind::Multicast]),
               device in 0..140_u32,
               stack: u64,
           ) {
               let (key, place) = (Key::Pointer(address), Location::Device(Ordinal(device)));
               let origin = Origin { thread: thread as u32, stack: StackId(stack) };
               let is_plain = device < 128 && address.max(bytes).max(context) >> 56 == 0;
               let (context, pool) = (Some(context), None);
               let made = Memory::Allocate { key, bytes, kind, place, context, pool, origin };
               let cases = [(made, is_plain), (Memory::Release { key }, address >> 56 == 0)];
               for (memory, is_routine) in cases {
                   let (record, mut encoded) = (Record::Memory(memory), Encoded::default());
                   prop_assert_eq!(encoded.fill(&record), is_routine);
                   let mut wanted = postcard::to_stdvec(&record).unwrap();
                   let length = if is_routine { wanted.len().next_multiple_of(WORD) } else { 0 };
                   wanted.resize(length, 0);
                   let found = encoded.words().iter().flat_map(|word| word.to_le_bytes());
                   prop_assert_eq!(&found.collect::<Vec<_>>(), &wanted);

                   let mut bytes = postcard::to_stdvec(&record).unwrap();
                   let is_known = kind != Kind::Multicast || bytes[1] == RELEASE as u8;
                   let expected = (is_routine && is_known).then_some((record, bytes.len()));
                   bytes.extend([0xff; WORD]);
                   let found = decode(&bytes).map(|(it, length)| (Record::Memory(it.memory()), length));
    prop_assert_eq!(found, expected);
               }
           }
       }
}
