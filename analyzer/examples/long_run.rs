//! Writes the logs of a long, made-up run, for `scripts/bench-page`.
//!
//!     long_run FOLDER EVENTS TESTS CARDS
//!
//! A runner goes through the tests, and a rank on each card allocates and frees blocks and tensors
//! of random sizes. Every 500th test leaks, and one in the middle makes a spike for a microsecond.

use std::path::Path;

use anyhow::{Context, Result};
use gputrace_format::run_directory::{LOG_EXTENSION, LogName};
use gputrace_format::*;

const MIB: u64 = 1 << 20;
const SPIKE: u64 = 70 << 30;
const NANOS_PER_EVENT: u64 = 300_000;
const STACKS: u64 = 400;
const LIBRARY_FRAMES: u64 = 30;
/// As many blocks as a rank keeps alive within a test.
const LIVE: usize = 24;

struct Log {
    writer: Writer,
    /// Addresses, and whether each is a tensor's.
    live: Vec<(u64, bool)>,
}

struct Run {
    now: Time,
    random: fastrand::Rng,
    events: u64,
}

fn create(folder: &Path, rank: Option<u32>, cards: u32) -> Result<Log> {
    let key = |pid| ProcessKey { pid, start_ticks: 1 };
    let runner = Ancestor { key: key(1000), name: "pytest".into(), arguments: Vec::new() };
    let start = Start {
        key: key(rank.map_or(1000, |rank| 1001 + rank)),
        host: "bench".into(),
        born: Time::now(),
        ancestors: rank.map(|_| runner).into_iter().collect(),
        directory: "/project".into(),
        ..Start::default()
    };
    let name = LogName { domain: start.domain, key: start.key, image: 0 };
    let path = folder.join(name.with_extension(LOG_EXTENSION));
    let writer = Writer::create(&path, 16 << 30, &Record::Start(Box::new(start)))?;
    let write = |record| writer.append(Time::now(), &record);
    let name = rank.map_or("pytest".into(), |rank| format!("rank {rank}"));
    write(Record::Title { name, arguments: Vec::new() });
    let devices = (0..cards).map(|card| Device {
        uuid: [card as u8 + 1; 16],
        name: "Made-up card".into(),
        pci_bus_id: format!("0000:{card:02x}:00.0"),
        total_bytes: 80 << 30,
    });
    let driver = Driver { simulated: true, devices: devices.collect(), ..Driver::default() };
    write(Record::Driver(Box::new(driver)));
    for id in 0..STACKS + LIBRARY_FRAMES {
        let folder = if id < STACKS { "model" } else { "/venv/site-packages/library" };
        let (file, function) = (format!("{folder}/part_{}.py", id % 20), format!("step_{id}"));
        write(Record::Code { id: CodeId(id), file, function });
    }
    for id in 0..STACKS {
        let codes = (STACKS..STACKS + LIBRARY_FRAMES).chain([id, id % 20, id % 3]);
        let frames = codes.map(|code| Frame::Python { code: CodeId(code), line: 10 }).collect();
        write(Record::Stack { id: StackId(id), frames });
    }
    Ok(Log { writer, live: Vec::new() })
}

impl Run {
    fn write(&mut self, log: &Log, record: Record) {
        self.now.0 += self.random.u64(1..2 * NANOS_PER_EVENT);
        self.events += 1;
        log.writer.append(self.now, &record);
    }

    fn allocation(&mut self, card: usize, bytes: u64, is_tensor: bool) -> (u64, Record) {
        let origin = Origin { thread: 1, stack: StackId(self.random.u64(..STACKS)) };
        let (address, device) = (self.events << 37, Ordinal(card as u32));
        let (key, kind, place) = (Key::Pointer(address), Kind::Plain, Location::Device(device));
        let memory = match is_tensor {
            true => Memory::Tensor { address, bytes, device, origin },
            false => {
                Memory::Allocate { key, bytes, kind, place, context: None, pool: None, origin }
            }
        };
        (address, Record::Memory(memory))
    }

    fn churn(&mut self, rank: &mut Log, card: usize, scale: u64) {
        if rank.live.len() >= LIVE {
            let block = rank.live.swap_remove(self.random.usize(..LIVE));
            return self.write(rank, release(block));
        }
        let is_tensor = self.random.u8(..4) != 0;
        let bytes = self.random.u64(MIB..scale * if is_tensor { 1 } else { 6 }) & !511;
        let (address, record) = self.allocation(card, bytes, is_tensor);
        rank.live.push((address, is_tensor));
        self.write(rank, record);
    }
}

fn release((address, is_tensor): (u64, bool)) -> Record {
    let key = Key::Pointer(address);
    Record::Memory(if is_tensor { Memory::TensorEnd { address } } else { Memory::Release { key } })
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let number = |place: usize| -> Result<u64> {
        Ok(arguments.get(place).context("usage: long_run FOLDER EVENTS TESTS CARDS")?.parse()?)
    };
    let (events, tests, cards) = (number(2)?, number(3)?, number(4)? as u32);
    let folder = Path::new(&arguments[1]);
    std::fs::create_dir_all(folder)?;
    let runner = create(folder, None, cards)?;
    let ranks = (0..cards).map(|rank| create(folder, Some(rank), cards));
    let mut ranks = ranks.collect::<Result<Vec<_>>>()?;
    let mut run = Run { now: Time::now(), random: fastrand::Rng::with_seed(1), events: 0 };
    for test in 1..=tests {
        let name = format!("tests/test_part_{}.py::test_case[{test}]", test / 100);
        run.write(&runner, Record::Boundary(Boundary::Setup { test: name }));
        run.write(&runner, Record::Boundary(Boundary::Call));
        let scale = (2 + test / 100 % 7 * 40 + run.random.u64(..200)) * MIB;
        while run.events < events * test / tests {
            let card = run.random.usize(..ranks.len());
            run.churn(&mut ranks[card], card, scale);
        }
        for rank in &mut ranks {
            std::mem::take(&mut rank.live).into_iter().for_each(|it| run.write(rank, release(it)));
        }
        if test == tests / 2 {
            let (address, spike) = run.allocation(0, SPIKE, false);
            run.write(&ranks[0], spike);
            run.now.0 += 1000;
            ranks[0].writer.append(run.now, &release((address, false)));
        }
        if test % 500 == 0 {
            let card = ranks.len() - 1;
            let leak = run.allocation(card, 100 * MIB, false).1;
            run.write(&ranks[card], leak);
        }
        run.write(&runner, Record::Boundary(Boundary::Teardown { failed: false }));
        run.write(&runner, Record::Boundary(Boundary::TestEnd));
    }
    run.write(&runner, Record::Boundary(Boundary::SessionEnd));
    run.now.0 += 60_000_000_000;
    ranks.iter().chain([&runner]).for_each(|log| run.write(log, Record::Exit));
    println!("{}", run.events);
    Ok(())
}
