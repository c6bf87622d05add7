//! Tensor events through the ring and its batches, against the events as they were written.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Cursor, Read, Seek};
use std::path::PathBuf;

use gputrace_format::{
    Boundary, Ending, Memory, OUT_OF_MEMORY, Origin, Place, Reader, Record, StackId, Start,
    TensorEvent, Time, Writer, copy_log,
};

/// A sixteenth of this is less than the ring, so every batch is folded.
const CAP: usize = 64 << 20;

struct Run(tempfile::TempDir);

impl Run {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name).with_extension("gtlog")
    }

    fn join(&self, name: &str, cap: usize) -> Writer {
        Writer::join(&self.path(name), cap, Start::default()).unwrap()
    }

    fn reader(&self, name: &str) -> Reader<File> {
        Reader::open(File::open(self.path(name)).unwrap()).unwrap()
    }
}

/// Makes and frees tensors at random, at addresses that soon come back.
struct Engine {
    chance: fastrand::Rng,
    devices: std::ops::Range<u8>,
    live: Vec<TensorEvent>,
    free: Vec<u64>,
    written: Vec<(Time, Memory)>,
}

impl Engine {
    fn new(seed: u64, devices: std::ops::Range<u8>) -> Self {
        let free = (1..400).map(|index| u64::from(devices.start) << 40 | index << 30).collect();
        let chance = fastrand::Rng::with_seed(seed);
        Self { chance, devices, live: Vec::new(), free, written: Vec::new() }
    }

    fn work(&mut self, writer: &Writer, events: usize) {
        for _ in 0..events {
            let event = if self.chance.usize(..100) < self.live.len() {
                // Most are freed young, and a few outlive many tests.
                let newest = if self.chance.usize(..3000) == 0 { self.live.len() } else { 20 };
                let index =
                    self.chance.usize(self.live.len().saturating_sub(newest)..self.live.len());
                let event = self.live.remove(index);
                self.free.push(event.address);
                TensorEvent { origin: None, ..event }
            } else {
                let origin = Some(Origin { thread: 7, stack: StackId(self.chance.u64(1..30)) });
                let (bytes, device) =
                    (self.chance.u64(1..1 << 24), self.chance.u8(self.devices.clone()));
                let event =
                    TensorEvent { address: self.free.pop().unwrap(), bytes, device, origin };
                self.live.push(event);
                event
            };
            self.written.push((writer.append_tensor(event).unwrap(), event.memory()));
        }
    }
}

/// Each live tensor by its address, with its bytes, device, stack and the span that made it.
type Held = BTreeMap<u64, (u64, u32, StackId, usize)>;

/// All that a ledger takes from tensor events.
#[derive(Default, Debug, PartialEq)]
struct Figures {
    held: Held,
    at_boundaries: Vec<Held>,
    at_peak: (u64, Held),
    /// For each span: each device's peak, and the peak of all that was made in the last three spans.
    peaks: BTreeMap<(usize, Option<u32>), u64>,
    /// By stack and device: the count, the first's time and the largest.
    sites: BTreeMap<(StackId, u32), (u64, Time, u64)>,
}

impl Figures {
    fn of(events: &[(Time, Memory)], boundaries: &[Time]) -> Self {
        let mut figures = Self::default();
        for (time, memory) in events {
            while boundaries.get(figures.at_boundaries.len()).is_some_and(|at| at < time) {
                figures.at_boundaries.push(figures.held.clone());
            }
            figures.apply(*time, memory);
        }
        figures.at_boundaries.resize(boundaries.len(), figures.held.clone());
        figures
    }

    fn apply(&mut self, time: Time, memory: &Memory) {
        match *memory {
            Memory::Tensor { address, bytes, device, origin } => {
                let span = self.at_boundaries.len();
                let before = self.held.insert(address, (bytes, device.0, origin.stack, span));
                assert_eq!(before, None, "a free is missing");
                let site = self.sites.entry((origin.stack, device.0)).or_insert((0, time, 0));
                (site.0, site.2) = (site.0 + 1, site.2.max(bytes));
                let [mut all, mut on_device, mut own] = [0; 3];
                for (bytes, on, _, made_in) in self.held.values() {
                    all += bytes;
                    on_device += bytes * u64::from(*on == device.0);
                    own += bytes * u64::from(made_in + 3 > span);
                }
                for (gauge, now) in [(Some(device.0), on_device), (None, own)] {
                    let peak = self.peaks.entry((span, gauge)).or_default();
                    *peak = now.max(*peak);
                }
                if all > self.at_peak.0 {
                    self.at_peak = (all, self.held.clone());
                }
            }
            Memory::TensorEnd { address } => drop(self.held.remove(&address)),
            Memory::Folded { count, device, origin } => {
                self.sites.get_mut(&(origin.stack, device.0)).unwrap().0 += count;
            }
            _ => unreachable!(),
        }
    }
}

fn read_on(reader: &mut Reader<impl Read + Seek>) -> (Vec<(Time, Memory)>, Ending) {
    let mut events = Vec::new();
    loop {
        match reader.read() {
            Ok((time, Record::Memory(memory))) => events.push((time, memory)),
            Ok(_) => {}
            Err(ending) => return (events, ending),
        }
    }
}

/// A test's boundary, or a refusal.
fn boundary(runner: &Writer, is_refusal: bool) -> Time {
    let (call, result, origin) = (String::new(), OUT_OF_MEMORY, Origin::default());
    let refusal = Memory::Failed { call, result, bytes: 1, free: None, place: Place::Host, origin };
    let record =
        if is_refusal { Record::Memory(refusal) } else { Record::Boundary(Boundary::Call) };
    let time = Time::now();
    runner.append(time, &record);
    time
}

#[test]
fn folding_keeps_every_figure_at_the_boundaries_of_another_process() {
    let run = Run::new();
    let (runner, writer) = (run.join("runner", CAP), run.join("engine", CAP));
    let (mut engine, mut boundaries) = (Engine::new(1, 0..2), Vec::new());
    while engine.written.len() < 360_000 {
        let events = engine.chance.usize(..2) * engine.chance.usize(..30_000);
        engine.work(&writer, events + 1);
        boundaries.push(boundary(&runner, engine.chance.bool()));
    }
    let (read, ending) = read_on(&mut run.reader("engine"));
    assert_eq!(ending, Ending::Whole);
    assert!(read.len() < engine.written.len() / 5, "{} events are left", read.len());
    assert!(Figures::of(&read, &boundaries) == Figures::of(&engine.written, &boundaries));

    let (log, mut copy) = (fs::read(run.path("engine")).unwrap(), Vec::new());
    copy_log(&log[..], log.len() as u64, &mut copy, |_| false).unwrap();
    assert!(read_on(&mut Reader::open(Cursor::new(copy)).unwrap()) == (read, Ending::Whole));
}

#[test]
fn a_run_that_is_small_for_its_cap_keeps_every_event() {
    let run = Run::new();
    let mut engine = Engine::new(2, 0..1);
    engine.work(&run.join("engine", 1 << 30), 140_000);
    assert!(read_on(&mut run.reader("engine")) == (engine.written, Ending::Whole));
}

#[test]
fn a_live_reader_knows_what_is_held_however_far_it_falls_behind() {
    let run = Run::new();
    let (writer, mut engine) = (run.join("engine", CAP), Engine::new(3, 0..1));
    let (mut reader, mut held) = (run.reader("engine"), BTreeMap::new());
    for events in [0, 10, 5000, 140_000, 1, 80_000, 5000, 260_000, 100] {
        engine.work(&writer, events);
        reader.resume(true).unwrap();
        let (read, ending) = read_on(&mut reader);
        for (_, memory) in read {
            match memory {
                Memory::Tensor { address, bytes, .. } => {
                    assert_eq!(held.insert(address, bytes), None)
                }
                Memory::TensorEnd { address } => drop(held.remove(&address)),
                _ => {}
            }
        }
        assert_eq!(held, engine.live.iter().map(|event| (event.address, event.bytes)).collect());
        assert_eq!((ending, reader.is_behind()), (Ending::Whole, false));
    }
}

#[test]
fn threads_lose_nothing_while_the_ring_is_folded_and_read() {
    let run = Run::new();
    let writer = run.join("engine", CAP);
    let mut engines: Vec<_> = (0..4).map(|device| Engine::new(4, device..device + 1)).collect();
    std::thread::scope(|scope| {
        let work = engines.iter_mut().map(|engine| scope.spawn(|| engine.work(&writer, 70_000)));
        let (threads, mut reader) = (work.collect::<Vec<_>>(), run.reader("engine"));
        while threads.iter().any(|thread| !thread.is_finished()) {
            reader.resume(true).unwrap();
            assert_eq!(read_on(&mut reader).1, Ending::Whole);
            std::thread::yield_now();
        }
    });
    let (read, ending) = read_on(&mut run.reader("engine"));
    let figures = Figures::of(&read, &[]);
    let mut live: Vec<_> = engines.iter().flat_map(|it| &it.live).map(|it| it.address).collect();
    live.sort_unstable();
    assert_eq!((figures.held.into_keys().collect(), ending), (live, Ending::Whole));
    let made = figures.sites.values().map(|site| site.0 as usize).sum::<usize>();
    assert_eq!(2 * made - engines.iter().map(|it| it.live.len()).sum::<usize>(), 4 * 70_000);
}

#[test]
fn a_cut_or_a_flipped_bit_never_changes_or_hides_an_event_silently() {
    for events in [60, 135_000] {
        let run = Run::new();
        let (writer, mut engine) = (run.join("engine", CAP), Engine::new(5, 0..1));
        engine.work(&writer, events);
        let mut log = fs::read(run.path("engine")).unwrap();
        let used = log.iter().rposition(|byte| *byte != 0).unwrap();
        let read = |bytes: &[u8]| Some(read_on(&mut Reader::open(Cursor::new(bytes)).ok()?));
        let whole = read(&log).unwrap().0;
        // The large log has its batch at its end, and its newest cells some way before that.
        let places: Vec<_> = match events {
            60 => (0..used).collect(),
            _ => (0..24).map(|power| used - engine.chance.usize(..used.min(1 << power))).collect(),
        };
        for at in places {
            let bit = 1 << engine.chance.u8(..8);
            let cut = read(&log[..at]);
            assert!(cut.as_ref().is_none_or(|(_, ending)| *ending != Ending::Whole), "cut at {at}");
            log[at] ^= bit;
            for (found, ending) in [cut, read(&log)].into_iter().flatten() {
                assert!(whole.starts_with(&found), "byte {at}");
                assert!(found.len() == whole.len() || ending != Ending::Whole, "byte {at}");
            }
            log[at] ^= bit;
        }
    }
}

#[test]
fn the_logs_of_a_run_share_its_cap() {
    let run = Run::new();
    let writers = [run.join("a", 1 << 20), run.join("b", 1 << 20)];
    while writers.iter().any(|writer| !writer.has_stopped()) {
        writers.iter().for_each(|writer| writer.append(Time::now(), &Record::Exec));
    }
    let sizes = ["a", "b"].map(|name| fs::metadata(run.path(name)).unwrap().len());
    assert_eq!(sizes.iter().sum::<u64>(), 1 << 20);
    assert!(!writers[0].has_room_for_tensors());
    let refusal = Writer::join(&run.path("c"), 1 << 20, Start::default()).err().unwrap();
    assert_eq!(refusal.to_string(), "the run has filled its 1 MiB (GPUTRACE_RUN_MIB)");
}
