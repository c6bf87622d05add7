//! The little of Perfetto's trace format that tracks, slices and counters need.

use prost::Message;

use crate::export::signed;
use crate::units::Bytes;

const SLICE_BEGIN: i32 = 1;
const SLICE_END: i32 = 2;
const INSTANT: i32 = 3;
const COUNTER: i32 = 4;
const UNIT_BYTES: i32 = 3;

#[derive(Clone, Copy)]
pub struct Track(u64);

/// What a slice or an instant shows when it is chosen.
pub type Details = Vec<Annotation>;

pub fn size(name: &str, bytes: Bytes) -> Annotation {
    Annotation { name: name.to_owned(), number: Some(bytes.0), text: None }
}

pub fn text(name: &str, text: String) -> Annotation {
    Annotation { name: name.to_owned(), number: None, text: Some(text) }
}

impl Trace {
    pub fn track(&mut self, parent: Option<Track>, name: String) -> Track {
        self.describe(parent, name, None)
    }

    /// Nothing, if it has no point.
    pub fn counter(&mut self, parent: Track, name: String, steps: &[(f64, Bytes)]) {
        if !steps.is_empty() {
            let track = self.describe(Some(parent), name, Some(Counter { unit: UNIT_BYTES }));
            for &(at, bytes) in steps {
                self.event(at, Event { value: Some(signed(bytes)), ..Event::on(track, COUNTER) });
            }
        }
    }

    /// The slices of one track may not overlap.
    pub fn slice(&mut self, track: Track, (from, to): (f64, f64), name: String, details: Details) {
        self.event(from, Event { name: Some(name), details, ..Event::on(track, SLICE_BEGIN) });
        self.event(to, Event::on(track, SLICE_END));
    }

    pub fn instant(&mut self, track: Track, at: f64, name: String, details: Details) {
        self.event(at, Event { name: Some(name), details, ..Event::on(track, INSTANT) });
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        self.packets.sort_by_key(|packet| packet.nanoseconds);
        self.encode_to_vec()
    }

    fn describe(&mut self, parent: Option<Track>, name: String, counter: Option<Counter>) -> Track {
        let (id, parent) = (self.packets.len() as u64 + 1, parent.map(|Track(id)| id));
        let track = Some(Descriptor { id, name, parent, counter });
        self.packets.push(Packet { nanoseconds: None, sequence: 1, event: None, track });
        Track(id)
    }

    fn event(&mut self, seconds: f64, event: Event) {
        let nanoseconds = Some((seconds * 1e9).round() as u64);
        self.packets.push(Packet { nanoseconds, sequence: 1, event: Some(event), track: None });
    }
}

impl Event {
    fn on(Track(track): Track, kind: i32) -> Self {
        Self { track, kind, ..Self::default() }
    }
}

/// The tags are those of `perfetto_trace.proto`.
#[derive(Message)]
pub struct Trace {
    #[prost(message, repeated, tag = "1")]
    packets: Vec<Packet>,
}

#[derive(Message)]
struct Packet {
    #[prost(uint64, optional, tag = "8")]
    nanoseconds: Option<u64>,
    #[prost(uint32, tag = "10")]
    sequence: u32,
    #[prost(message, optional, tag = "11")]
    event: Option<Event>,
    #[prost(message, optional, tag = "60")]
    track: Option<Descriptor>,
}

#[derive(Message)]
struct Descriptor {
    #[prost(uint64, tag = "1")]
    id: u64,
    #[prost(string, tag = "2")]
    name: String,
    #[prost(uint64, optional, tag = "5")]
    parent: Option<u64>,
    #[prost(message, optional, tag = "8")]
    counter: Option<Counter>,
}

#[derive(Message)]
struct Counter {
    #[prost(int32, tag = "3")]
    unit: i32,
}

#[derive(Message)]
struct Event {
    #[prost(message, repeated, tag = "4")]
    details: Vec<Annotation>,
    #[prost(int32, tag = "9")]
    kind: i32,
    #[prost(uint64, tag = "11")]
    track: u64,
    #[prost(string, optional, tag = "23")]
    name: Option<String>,
    #[prost(int64, optional, tag = "30")]
    value: Option<i64>,
}

#[derive(Message)]
pub struct Annotation {
    #[prost(uint64, optional, tag = "3")]
    number: Option<u64>,
    #[prost(string, optional, tag = "6")]
    text: Option<String>,
    #[prost(string, tag = "10")]
    name: String,
}
