//! Made-up runs that are compacted again and again, against the same runs in full.

use std::collections::BTreeMap;

use gputrace_format::past::Past;
use gputrace_format::*;

use super::sieve::Sieve;
use crate::analysis::Analysis;
use crate::ledger::{BlockInfo, BlockKind};
use crate::run::{Compacted, Event, LogId, replay};

const PROCESSES: usize = 2;
const ROUNDS: usize = 4;
const BUDGET: usize = 300;

type Story = Vec<(LogId, (Time, Record))>;

/// Processes that use memory in every way, and share some of it. Addresses soon come back.
struct Author {
    chance: fastrand::Rng,
    story: Story,
    /// For each thing that is held: its log, and the records that give it up.
    held: Vec<(usize, u64, Vec<Memory>)>,
    depths: [usize; PROCESSES],
}

impl Author {
    fn write(&mut self, log: usize, record: Record) {
        let time = Time(10_000_000 * (self.story.len() as u64 + 1));
        self.story.push((LogId(log), (time, record)));
    }

    fn memory(&mut self, log: usize, memories: impl IntoIterator<Item = Memory>) {
        memories.into_iter().for_each(|memory| self.write(log, Record::Memory(memory)));
    }

    fn step(&mut self) {
        let log = self.chance.usize(..PROCESSES);
        if self.chance.usize(..60) < self.held.len() {
            // Most things are given up young.
            let newest = if self.chance.u8(..50) == 0 { self.held.len() } else { 8 };
            let index = self.chance.usize(self.held.len().saturating_sub(newest)..self.held.len());
            let (log, _, ending) = self.held.remove(index);
            return self.memory(log, ending);
        }
        let number = (1..).find(|number| self.held.iter().all(|it| it.1 != *number)).unwrap();
        let (address, bytes) = (number << 32, self.chance.u64(1..1 << 24));
        let origin = Origin { thread: 1, stack: StackId(self.chance.u64(..5)) };
        let device = Ordinal(self.chance.u32(..2));
        let (place, pool) = (Location::Device(device), PoolId::Handle(device.0.into()));
        let allocate = |key, kind, place, pool| Memory::Allocate {
            key,
            bytes,
            kind,
            place,
            context: None,
            pool,
            origin,
        };
        let (pointer, handle) = (Key::Pointer(address), Key::Handle(number));
        let free = Memory::Release { key: pointer };
        let (begin, end) = match self.chance.u8(..10) {
            0 => (
                vec![allocate(pointer, Kind::Plain, place, None)],
                vec![Memory::Freeing { origin }, free],
            ),
            1 => (vec![allocate(pointer, Kind::Pinned, Location::Host, None)], vec![free]),
            2 => {
                let reserve =
                    Memory::Reserve { pool, place, bytes: Some(self.chance.u64(..1 << 26)) };
                (vec![allocate(pointer, Kind::Async, place, Some(pool)), reserve], vec![free])
            }
            3 => {
                let map = Memory::Map { address, bytes, handle: number };
                let made = allocate(handle, Kind::Vmm, place, None);
                (
                    vec![made, map, Memory::Release { key: handle }],
                    vec![Memory::Unmap { address, bytes }],
                )
            }
            4 => {
                let token = self.story.len() as u64;
                let export =
                    Memory::Export { target: Target::Address(address), token, descriptor: None };
                self.memory(1 - log, [allocate(pointer, Kind::Plain, place, None), export]);
                self.memory(
                    log,
                    [Memory::Import { key: pointer, token: Some(token), context: None, origin }],
                );
                self.memory(1 - log, [free.clone()]);
                (Vec::new(), vec![free])
            }
            5 => (vec![Memory::Info { place, free: bytes, total: 1 << 40, origin }], Vec::new()),
            6 => return self.span(log),
            _ => (
                vec![Memory::Tensor { address, bytes, device, origin }],
                vec![Memory::TensorEnd { address }],
            ),
        };
        self.memory(log, begin);
        self.held.push((log, number, end));
    }

    fn span(&mut self, log: usize) {
        let begins = self.chance.usize(..3) >= self.depths[log];
        self.depths[log] = if begins { self.depths[log] + 1 } else { self.depths[log] - 1 };
        let text = match begins {
            true => r#"{"mark":"begin","name":"request","speaker":"process","checked":false}"#,
            false => r#"{"mark":"end","speaker":"process","raised":false}"#,
        };
        self.write(log, Record::Mark(text.to_owned()));
    }
}

fn story(seed: u64, length: usize) -> Story {
    let chance = fastrand::Rng::with_seed(seed);
    let mut author = Author { chance, story: Vec::new(), held: Vec::new(), depths: [0; PROCESSES] };
    for log in 0..PROCESSES {
        let key = ProcessKey { pid: log as u32 + 1, start_ticks: 1 };
        author.write(log, Record::Start(Box::new(Start { key, ..Start::default() })));
        let devices = [1, 2].map(|byte| Device { uuid: [byte; 16], ..Device::default() }).into();
        author.write(log, Record::Driver(Box::new(Driver { devices, ..Driver::default() })));
        for id in 0..5 {
            let (file, function) = ("server.py".to_owned(), format!("f{id}"));
            author.write(log, Record::Code { id: CodeId(id), file, function });
            let frames = vec![Frame::Python { code: CodeId(id), line: 1 }];
            author.write(log, Record::Stack { id: StackId(id), frames });
        }
    }
    while author.story.len() < length {
        author.step();
    }
    author.story
}

fn tell(story: &[(LogId, (Time, Record))], take: &mut impl FnMut(Event)) {
    story.iter().for_each(|(log, timed)| take(Event::Records(*log, std::slice::from_ref(timed))));
}

fn compact(past: &Past, more: &[(LogId, (Time, Record))]) -> anyhow::Result<Past> {
    let (mut sieve, mut outcome) = (Sieve::new(past.period, BUDGET), Ok(()));
    let mut take =
        |event: Event| outcome = std::mem::replace(&mut outcome, Ok(())).and(sieve.take(event));
    assert!(replay(past, &mut take));
    tell(more, &mut take);
    outcome?;
    let mut past = sieve.finish();
    past.logs = vec![(String::new(), None); PROCESSES];
    Ok(Past::decode(&past.encode())?)
}

/// Each live block but the pools' caches, which are only differences, and then those caches' sum.
fn live(analysis: &Analysis) -> (Vec<String>, u64) {
    let blocks = analysis.ledger.blocks.live().map(|(_, block)| &block.info);
    let (caches, blocks): (Vec<&BlockInfo>, Vec<&BlockInfo>) =
        blocks.partition(|it| it.kind == BlockKind::Cache);
    let shown = blocks
        .iter()
        .map(|it| format!("{:?}", (it.process, it.kind, it.device, it.bytes, it.stack, it.born)));
    (shown.collect(), caches.iter().map(|it| it.bytes.0).sum())
}

/// Every peak, and every figure of every site.
fn figures(Analysis { ledger, views, .. }: &Analysis) -> Vec<String> {
    let mut all: Vec<_> =
        ledger.devices.iter().map(|(id, _)| ledger.blocks.card(id).peak.0.to_string()).collect();
    for (id, _) in ledger.processes.iter() {
        for tally in [&ledger.blocks[id].tally, &ledger.blocks[id].tensors.tally] {
            all.push(format!("{:?}", (tally.held, tally.peak, tally.host, tally.imported)));
            all.extend(
                tally.devices.values().map(|it| format!("{:?}", (it.held, it.peak, it.torch_peak))),
            );
            let sites = tally
                .sites()
                .map(|(on, it)| (on, it.held, it.live, it.made, it.first, tally.at_peak(it)));
            all.extend(sites.map(|site| format!("{site:?}")));
        }
        all.push(views.calls.of(id).queries.values().map(|it| it.count).sum::<u64>().to_string());
    }
    all
}

#[test]
fn what_is_live_the_peaks_and_the_counts_stay_exact_and_so_does_each_chosen_instant() {
    for seed in 0..8 {
        let (story, mut past) = (story(seed, 12_000), Past::default());
        let (old, recent) = story.split_at(story.len() - 200);
        for round in old.chunks(old.len().div_ceil(ROUNDS)) {
            past = compact(&past, round).unwrap();
        }
        let (mut short, mut instants, mut kept) = (Analysis::default(), BTreeMap::new(), 0);
        replay(&past, &mut |event| {
            kept += usize::from(matches!(event, Event::Records(..)));
            if let Event::Compacted(time, Compacted::Exact) = event {
                instants.insert(time, live(&short));
            }
            short.apply(event);
        });
        tell(recent, &mut |event| short.apply(event));
        assert!(instants.len() > 32 && kept < old.len() / 3, "seed {seed}: {kept} records");

        let mut full = Analysis::default();
        for line @ (_, (time, _)) in &story {
            tell(std::slice::from_ref(line), &mut |event| full.apply(event));
            instants
                .remove(time)
                .inspect(|then| assert_eq!(*then, live(&full), "seed {seed} at {time:?}"));
        }
        assert!(instants.is_empty());
        assert_eq!((live(&short), figures(&short)), (live(&full), figures(&full)), "seed {seed}");
    }
}

#[test]
fn a_run_ten_times_as_long_has_not_twice_the_past() {
    let (story, mut past, mut sizes) = (story(0, 200_000), Past::default(), Vec::new());
    for round in story.chunks(20_000) {
        past = compact(&past, round).unwrap();
        sizes.push(past.encode().len());
    }
    assert!(sizes[9] < sizes[0] * 2, "{sizes:?}");
}

#[test]
fn a_run_with_tests_is_left_alone() {
    let mut story = story(0, 100);
    let setup = Record::Boundary(Boundary::Setup { test: "test_a".to_owned() });
    story.push((LogId(0), (Time(u64::MAX), setup)));
    assert!(compact(&Past::default(), &story).is_err());
}
