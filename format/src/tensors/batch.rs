//! What is kept of a stretch of the ring.

use foldhash::fast::FixedState;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;
use std::ops::Range;

use super::CELLS;
use super::cell::{Cell, TensorEvent};
use crate::encoding::Decoder;
use crate::layout::WORD;
use crate::{Origin, StackId, Time};

/// With no more than these, a batch fits a slot.
const MAX_EVENTS: usize = 8192;
const MAX_SOURCES: usize = 4096;

#[derive(Default, Serialize)]
pub struct Batch {
    /// The numbers of the events that it stands for.
    pub from: u64,
    pub until: u64,
    sources: Vec<Source>,
    events: Vec<Kept>,
}

#[derive(Serialize, Deserialize)]
struct Source {
    origin: Origin,
    device: u8,
    /// How many of its tensors were left out.
    folded: u32,
}

#[derive(Serialize, Deserialize)]
struct Kept {
    /// How many events were left out before it.
    skipped: u32,
    /// Since the event before, or since the slot's time.
    nanos: u64,
    address: u64,
    /// The bytes and the source of an allocation.
    made: Option<(u64, u16)>,
}

/// The batches for a stretch of events, each with its slot's time. `is_kept` takes an event's place in
/// the stretch.
pub fn batches(
    numbers: Range<u64>,
    cell: impl Fn(u64) -> Cell,
    is_kept: impl Fn(usize) -> bool,
) -> impl Iterator<Item = (Time, Batch)> {
    let mut next = numbers.start;
    std::iter::from_fn(move || {
        let mut builder = (next < numbers.end).then(|| Builder::new(next, cell(next).time))?;
        while next < numbers.end && !builder.is_full() {
            builder.add(cell(next), is_kept((next - numbers.start) as usize));
            next += 1;
        }
        Some((builder.began, builder.batch))
    })
}

struct Builder {
    batch: Batch,
    began: Time,
    latest: Time,
    skipped: u32,
    sources: HashMap<(Origin, u8), u16, FixedState>,
}

impl Builder {
    fn new(from: u64, began: Time) -> Self {
        let batch = Batch { from, until: from, ..Batch::default() };
        Self { batch, began, latest: began, skipped: 0, sources: HashMap::default() }
    }

    fn is_full(&self) -> bool {
        self.batch.events.len() == MAX_EVENTS || self.batch.sources.len() == MAX_SOURCES
    }

    /// Takes the next event.
    fn add(&mut self, Cell { event, time, .. }: Cell, is_kept: bool) {
        let (sources, device) = (&mut self.batch.sources, event.device);
        let source = event.origin.map(|origin| {
            *self.sources.entry((origin, device)).or_insert_with(|| {
                sources.push(Source { origin, device, folded: 0 });
                (sources.len() - 1) as u16
            })
        });
        self.batch.until += 1;
        if is_kept {
            self.batch.events.push(Kept {
                skipped: std::mem::take(&mut self.skipped),
                nanos: time.0.saturating_sub(self.latest.0),
                address: event.address,
                made: source.map(|source| (event.bytes, source)),
            });
            self.latest = self.latest.max(time);
        } else {
            self.skipped += 1;
            source.inspect(|source| sources[usize::from(*source)].folded += 1);
        }
    }
}

/// One of postcard's lists. `quickly` is tried first on each item, and postcard reads the few that it
/// refuses.
#[inline]
fn decode_list<T: DeserializeOwned>(
    bytes: &mut &[u8],
    quickly: impl Fn(&mut Decoder) -> Option<T>,
) -> Option<Vec<T>> {
    let (length, mut rest): (usize, _) = postcard::take_from_bytes(bytes).ok()?;
    let mut items = Vec::with_capacity(length.min(MAX_EVENTS));
    for _ in 0..length {
        let mut decoder = Decoder::new(rest);
        let (item, after) = match quickly(&mut decoder) {
            Some(item) => (item, decoder.rest()),
            None => postcard::take_from_bytes(rest).ok()?,
        };
        items.push(item);
        rest = after;
    }
    *bytes = rest;
    Some(items)
}

impl Batch {
    /// The reverse of serializing it with postcard, which would take three times as long.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let ((from, until), mut rest) = postcard::take_from_bytes(bytes).ok()?;
        let sources = decode_list(&mut rest, |it| {
            let origin =
                Origin { thread: it.number()?.try_into().ok()?, stack: StackId(it.take(WORD)?) };
            Some(Source {
                origin,
                device: it.take(1)? as u8,
                folded: it.number()?.try_into().ok()?,
            })
        })?;
        let events = decode_list(&mut rest, |it| {
            let (skipped, nanos, address) =
                (it.number()?.try_into().ok()?, it.number()?, it.number()?);
            let made = match it.take(1)? {
                0 => None,
                1 => Some((it.number()?, it.number()?.try_into().ok()?)),
                _ => return None,
            };
            Some(Kept { skipped, nanos, address, made })
        })?;
        Some(Self { from, until, sources, events })
    }

    /// The number and the time of each kept event, or `None` if the events make no sense.
    pub fn instants(&self, began: Time) -> Option<Vec<(u64, Time)>> {
        self.until.checked_sub(self.from).filter(|length| (1..=CELLS).contains(length))?;
        let (mut next, mut time) = (self.from, began.0);
        let mut instants = Vec::with_capacity(self.events.len());
        for kept in &self.events {
            let number = next.checked_add(kept.skipped.into()).filter(|it| *it < self.until)?;
            (next, time) = (number + 1, time.checked_add(kept.nanos)?);
            if kept.made.is_some_and(|(_, source)| usize::from(source) >= self.sources.len()) {
                return None;
            }
            instants.push((number, Time(time)));
        }
        Some(instants)
    }

    /// The kept events of a batch that has `instants`.
    #[inline]
    pub fn events(&self) -> impl Iterator<Item = TensorEvent> {
        self.events.iter().map(|&Kept { address, made, .. }| match made {
            Some((bytes, source)) => {
                let Source { origin, device, .. } = self.sources[usize::from(source)];
                TensorEvent { address, bytes, device, origin: Some(origin) }
            }
            None => TensorEvent { address, bytes: 0, device: 0, origin: None },
        })
    }

    /// How many tensors were left out, for each origin and device.
    pub fn counts(&self) -> impl Iterator<Item = ((Origin, u8), u64)> {
        self.sources.iter().map(|source| ((source.origin, source.device), source.folded.into()))
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;
    use crate::arbitrary::{number, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn a_batch_decodes_to_what_postcard_wrote(
            rows in vec((prop::array::uniform5(number()), any::<bool>()), 0..20),
        ) {
            let mut batch = Batch { from: 3, until: 300, ..Batch::default() };
            for ([first, nanos, address, bytes, last], is_made) in rows {
                let origin = Origin { thread: first as u32, stack: StackId(address) };
                batch.sources.push(Source { origin, device: bytes as u8, folded: last as u32 });
                let made = is_made.then_some((bytes, last as u16));
                batch.events.push(Kept { skipped: first as u32, nanos, address, made });
            }
            let bytes = postcard::to_stdvec(&batch).unwrap();
            let again = postcard::to_stdvec(&Batch::decode(&bytes).unwrap()).unwrap();
            prop_assert_eq!(&again, &bytes);
            prop_assert!(Batch::decode(&bytes[..bytes.len() - 1]).is_none());
        }
    }
}
