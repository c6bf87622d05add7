//! A program that makes and frees tensors, at addresses that soon come back.

use std::ops::Range;

use gputrace_format::{Memory, Origin, StackId, TensorEvent, Time, Writer};
use proptest::collection::vec;
use proptest::prelude::*;

const MOST_LIVE: usize = 100;

/// Each list is gone through again and again. Their lengths differ, so a few hundred numbers
/// describe more events than the ring holds, and a failure shrinks to short lists.
#[derive(Clone, Debug)]
pub struct Habits {
    /// A tensor is freed if more than this many live, and otherwise one is made.
    limits: Vec<usize>,
    /// Which tensor is freed, counting from the newest.
    ages: Vec<usize>,
    /// Once in this many frees it is the oldest, which has outlived many tests.
    oldest_every: usize,
    sizes: Vec<u64>,
    /// The stack and the device.
    sources: Vec<(u64, u8)>,
}

pub fn habits() -> impl Strategy<Value = Habits> {
    let (limits, ages) = (vec(0..MOST_LIVE, 1..200), vec(0..20_usize, 1..100));
    let (sizes, sources) = (vec(1..1_u64 << 24, 1..200), vec((1..30_u64, 0..2_u8), 1..100));
    (limits, ages, 1000..5000_usize, sizes, sources).prop_map(
        |(limits, ages, oldest_every, sizes, sources)| Habits {
            limits,
            ages,
            oldest_every,
            sizes,
            sources,
        },
    )
}

impl Habits {
    /// For a test that is about something other than the events.
    pub fn plain() -> Self {
        let (limits, ages, sizes) = (vec![30, 5, 50], vec![0, 3], vec![512, 4096, 1024]);
        Self { limits, ages, oldest_every: 1000, sizes, sources: vec![(1, 0), (2, 0)] }
    }
}

pub struct Engine {
    habits: Habits,
    devices: Range<u8>,
    free: Vec<u64>,
    frees: usize,
    pub live: Vec<TensorEvent>,
    pub written: Vec<(Time, Memory)>,
}

impl Engine {
    pub fn new(habits: Habits, devices: Range<u8>) -> Self {
        let address = |index| u64::from(devices.start) << 40 | index << 30;
        let free = (1..=MOST_LIVE as u64).map(address).collect();
        Self { habits, devices, free, frees: 0, live: Vec::new(), written: Vec::new() }
    }

    pub fn work(&mut self, writer: &Writer, events: usize) {
        for _ in 0..events {
            let limit = in_turn(&self.habits.limits, self.written.len());
            let event = if self.live.len() > limit { self.free_one() } else { self.make_one() };
            self.written.push((writer.append_tensor(event).unwrap(), event.memory()));
        }
    }

    fn free_one(&mut self) -> TensorEvent {
        self.frees += 1;
        let age = match self.frees % self.habits.oldest_every {
            0 => MOST_LIVE,
            _ => in_turn(&self.habits.ages, self.frees),
        };
        let event = self.live.remove((self.live.len() - 1).saturating_sub(age));
        self.free.push(event.address);
        TensorEvent { origin: None, ..event }
    }

    fn make_one(&mut self) -> TensorEvent {
        let made = self.written.len() - self.frees;
        let (stack, device) = in_turn(&self.habits.sources, made);
        let event = TensorEvent {
            address: self.free.pop().unwrap(),
            bytes: in_turn(&self.habits.sizes, made),
            device: self.devices.start + device % self.devices.len() as u8,
            origin: Some(Origin { thread: 7, stack: StackId(stack) }),
        };
        self.live.push(event);
        event
    }
}

fn in_turn<T: Copy>(list: &[T], turn: usize) -> T {
    list[turn % list.len()]
}
