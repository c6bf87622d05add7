//! Follows a made-up server through many days as a collector does, for `scripts/bench`.
//!
//!     month FOLDER DAYS
//!
//! The clock is made up too, and stands still while a compaction runs. The server takes one request a
//! second in a span of its own, replaces an entry of a cache, and leaks in one request of a thousand.
//! The output is JSON: what the server counted itself, and the most disk and memory until each day's end.

use std::collections::{BTreeSet, VecDeque};
use std::path::Path;

use anyhow::{Context, Result};
use gputrace::{Analysis, Logs, Upkeep};
use gputrace_format::run_directory::{COLLECTOR_PREFIX, LOG_EXTENSION, LogName};
use gputrace_format::*;

const MIB: u64 = 1 << 20;
const SECOND: u64 = 1_000_000_000;
const UUID: [u8; 16] = [1; 16];
const CARD: u64 = 80 << 30;
const SERVER: ProcessKey = ProcessKey { pid: 1000, start_ticks: 1 };
const FUNCTIONS: [&str; 4] = ["forward", "remember", "copy_in", "leak"];
const CACHE_ENTRIES: usize = 500;
const LEAK_EVERY: u64 = 1000;

struct Server {
    log: Writer,
    now: Time,
    random: fastrand::Rng,
    cache: VecDeque<TensorEvent>,
    events: u64,
    /// What it holds and the most that it has held, in tensors and from the driver.
    tensors: [u64; 2],
    driver: [u64; 2],
}

fn origin(function: &str) -> Origin {
    let stack = FUNCTIONS.iter().position(|known| *known == function).unwrap_or(0);
    Origin { thread: 1, stack: StackId(stack as u64) }
}

fn raise([held, peak]: &mut [u64; 2], bytes: u64) {
    *held += bytes;
    *peak = (*peak).max(*held);
}

impl Server {
    fn new(folder: &Path) -> Result<Self> {
        let start = Start { key: SERVER, root: SERVER, host: "bench".into(), ..Start::default() };
        let name = LogName { domain: start.domain, key: SERVER, image: 0 };
        let path = folder.join(name.with_extension(LOG_EXTENSION));
        let log = Writer::join(&path, caps::RUN.bytes() as usize, start)?;
        let (now, random, cache) = (Time::now(), fastrand::Rng::with_seed(1), VecDeque::new());
        let mut server =
            Self { log, now, random, cache, events: 0, tensors: [0; 2], driver: [0; 2] };
        server.write(Record::Title { name: "server".into(), arguments: Vec::new() });
        let devices = vec![Device { uuid: UUID, total_bytes: CARD, ..Device::default() }];
        server.write(Record::Driver(Box::new(Driver {
            simulated: true,
            devices,
            ..Driver::default()
        })));
        for (id, function) in (0..).zip(FUNCTIONS) {
            let (file, function) = ("server.py".into(), function.into());
            server.write(Record::Code { id: CodeId(id), file, function });
            let frames = vec![Frame::Python { code: CodeId(id), line: 10 * (id as u32 + 1) }];
            server.write(Record::Stack { id: StackId(id), frames });
        }
        Ok(server)
    }

    fn tick(&mut self) -> Time {
        (self.now.0, self.events) = (self.now.0 + 1000, self.events + 1);
        self.now
    }

    fn write(&mut self, record: Record) {
        let now = self.tick();
        self.log.append(now, &record);
    }

    fn make(&mut self, function: &str, bytes: u64) -> TensorEvent {
        let (now, origin) = (self.tick(), Some(origin(function)));
        let tensor = TensorEvent { address: self.events << 30, bytes, device: 0, origin };
        raise(&mut self.tensors, bytes);
        self.log.append_tensor_at(tensor, || now);
        tensor
    }

    fn free(&mut self, tensor: TensorEvent) {
        let now = self.tick();
        self.tensors[0] -= tensor.bytes;
        self.log.append_tensor_at(TensorEvent { origin: None, ..tensor }, || now);
    }

    fn request(&mut self, number: u64) {
        let begin = r#"{"mark":"begin","name":"request","speaker":"process","checked":false}"#;
        self.write(Record::Mark(begin.into()));
        let (key, bytes) = (Key::Pointer(1 << 60), self.random.u64(MIB..1024 * MIB));
        let (kind, place, origin) = (Kind::Plain, Location::Device(Ordinal(0)), origin("copy_in"));
        let (context, pool) = (None, None);
        self.write(Record::Memory(Memory::Allocate {
            key,
            bytes,
            kind,
            place,
            context,
            pool,
            origin,
        }));
        raise(&mut self.driver, bytes);
        let sizes = [(); 10].map(|()| self.random.u64(1..200_000) * 512);
        let layers = sizes.map(|bytes| self.make("forward", bytes));
        layers.into_iter().for_each(|tensor| self.free(tensor));
        if number.is_multiple_of(LEAK_EVERY) {
            self.make("leak", 8 * MIB);
        }
        self.write(Record::Memory(Memory::Release { key }));
        self.driver[0] -= bytes;
        self.write(Record::Mark(r#"{"mark":"end","speaker":"process","raised":false}"#.into()));
        let entry = self.make("remember", 2 * MIB);
        self.cache.push_back(entry);
        if self.cache.len() > CACHE_ENTRIES {
            self.cache.pop_front().inspect(|oldest| self.free(*oldest));
        }
    }
}

/// Five samples and four censuses, in which a neighbour's memory keeps changing.
fn watch(log: &Writer, second: Time, random: &mut fastrand::Rng) -> u64 {
    for turn in 1..10 {
        let began = Time(second.0 + turn * SECOND / 10);
        let record = if turn % 2 == 1 {
            let (used, relation) =
                (random.u64(..1000) * MIB, Relation::Foreign { name: "other".into() });
            let holders = Some(vec![Holder { pid: 7, bytes: Some(used), relation }]);
            let cards =
                vec![CardSample { uuid: UUID, used, free: CARD - used, total: CARD, holders }];
            Record::Observation(Observation::Sample { began, cards })
        } else {
            let alive = vec![Living { key: SERVER, parent: 1 }];
            Record::Census(Census { began, alive, fork_holders: Vec::new() })
        };
        log.append(began, &record);
    }
    9
}

fn most_memory() -> Result<u64> {
    let status = std::fs::read_to_string("/proc/self/status")?;
    let line = status.lines().find_map(|line| line.strip_prefix("VmHWM:")).context("no VmHWM")?;
    Ok(line.trim().trim_end_matches(" kB").parse::<u64>()? << 10)
}

fn disk(folder: &Path) -> Result<u64> {
    Ok(std::fs::read_dir(folder)?.filter_map(|file| Some(file.ok()?.metadata().ok()?.len())).sum())
}

fn main() -> Result<()> {
    let arguments: Vec<_> = std::env::args().collect();
    let days: u64 = arguments.get(2).context("usage: month FOLDER DAYS")?.parse()?;
    let folder = Path::new(&arguments[1]);
    std::fs::create_dir_all(folder)?;
    let start = Start { key: ProcessKey { pid: 999, start_ticks: 1 }, ..Start::default() };
    let path = folder.join(format!("{COLLECTOR_PREFIX}999-1.{LOG_EXTENSION}"));
    let own = Writer::create(&path, 1 << 30, &Record::Start(Box::new(start)))?;
    let cards =
        Ok(vec![Card { uuid: UUID, index: 0, is_slice: false, name: "Made-up card".into() }]);
    own.append(Time::now(), &Record::Observation(Observation::Cards { cards, simulated: true }));
    let mut server = Server::new(folder)?;
    let (mut analysis, mut logs) = (Analysis::default(), Logs::new(folder).of_boot(""));
    let mut upkeep = Upkeep::new(folder, "", caps::RUN.bytes());
    let (began, mut most_disk, mut by_day) = (server.now, 0, Vec::new());
    for second in 1..=days * 86_400 {
        server.now = Time(began.0 + second * SECOND);
        server.request(second);
        server.events += watch(&own, server.now, &mut server.random);
        if second % 60 != 0 {
            continue;
        }
        loop {
            let now = Time(server.now.0 + SECOND);
            analysis.wake(&mut logs);
            logs.discover(&mut |event| analysis.apply(event))?;
            logs.read_until(now, &mut |event| analysis.apply(event), |_| true);
            logs.rest();
            most_disk = most_disk.max(disk(folder)?);
            upkeep.tend(&analysis.ledger, &own, now, BTreeSet::new);
            if !upkeep.is_busy() {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
        if second % 86_400 == 0 {
            by_day.push(serde_json::json!({"disk": most_disk, "memory": most_memory()?}));
        }
    }
    server.now.0 += SECOND;
    server.write(Record::Exit);
    own.append(server.now, &Record::Observation(Observation::Finished));
    let truth = serde_json::json!({
        "events": server.events,
        "tensors_peak": server.tensors[1],
        "tensors_held": server.tensors[0],
        "driver_peak": server.driver[1],
        "leak_per_second": 8.0 * MIB as f64 / LEAK_EVERY as f64,
        "days": by_day,
    });
    println!("{truth}");
    Ok(())
}
