//! What is kept of a stretch of the ring.

use foldhash::fast::FixedState;
use serde::{Deserialize, Serialize};
use std::collections::HashMap;

use super::CELLS;
use super::cell::{Cell, TensorEvent};
use crate::{Memory, Ordinal, Origin, Time};

/// With no more than these, a batch fits a slot.
const MAX_EVENTS: usize = 8192;
const MAX_SOURCES: usize = 4096;

#[derive(Default, Serialize, Deserialize)]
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

pub struct Builder {
    pub batch: Batch,
    pub began: Time,
    latest: Time,
    skipped: u32,
    sources: HashMap<(Origin, u8), u16, FixedState>,
}

impl Builder {
    pub fn new(from: u64, began: Time) -> Self {
        let batch = Batch { from, until: from, ..Batch::default() };
        Self { batch, began, latest: began, skipped: 0, sources: HashMap::default() }
    }

    pub fn is_full(&self) -> bool {
        self.batch.events.len() == MAX_EVENTS || self.batch.sources.len() == MAX_SOURCES
    }

    /// Takes the next event.
    pub fn add(&mut self, Cell { event, time, .. }: Cell, is_kept: bool) {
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

impl Batch {
    /// The kept events with their numbers, or `None` if they make no sense.
    pub fn events(&self, began: Time) -> Option<Vec<(u64, Time, Memory)>> {
        self.until.checked_sub(self.from).filter(|length| (1..=CELLS).contains(length))?;
        let (mut next, mut time) = (self.from, began.0);
        let decode = |kept: &Kept| {
            let number = next.checked_add(kept.skipped.into()).filter(|it| *it < self.until)?;
            (next, time) = (number + 1, time.checked_add(kept.nanos)?);
            let mut event =
                TensorEvent { address: kept.address, bytes: 0, device: 0, origin: None };
            if let Some((bytes, source)) = kept.made {
                let source = self.sources.get(usize::from(source))?;
                (event.bytes, event.device, event.origin) =
                    (bytes, source.device, Some(source.origin));
            }
            Some((number, Time(time), event.memory()))
        };
        self.events.iter().map(decode).collect()
    }

    pub fn counts(&self) -> impl Iterator<Item = Memory> {
        self.sources.iter().filter(|source| source.folded != 0).map(|source| Memory::Folded {
            count: source.folded.into(),
            device: Ordinal(source.device.into()),
            origin: source.origin,
        })
    }
}
