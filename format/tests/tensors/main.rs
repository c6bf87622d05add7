//! Tensor events through the ring and its batches, against the events as they were written.

mod engine;
mod figures;

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{Cursor, Read, Seek};
use std::path::PathBuf;

use gputrace_format::{
    Boundary, Compactor, Ending, Location, Memory, OUT_OF_MEMORY, Origin, Reader, Record, Start,
    Time, Writer, copy_log,
};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::RngSeed;

use engine::{Engine, Habits, habits};
use figures::Figures;

/// A sixteenth of this is less than the ring, so every batch is folded.
const CAP: usize = 64 << 20;
/// How many events are folded at a time.
const STRETCH: usize = 114_688;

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

    /// Whether the log was replaced.
    fn compact(&self, name: &str, cap: usize) -> bool {
        let (path, mut is_replaced) = (self.path(name), false);
        Compactor::new(self.0.path(), "", cap as u64).unwrap().compact(&path, |log| {
            is_replaced = fs::write(&path, log).is_ok();
            is_replaced
        });
        is_replaced
    }

    fn reader(&self, name: &str) -> Reader<File> {
        Reader::open(File::open(self.path(name)).unwrap()).unwrap()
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
    let refusal =
        Memory::Failed { call, result, bytes: 1, free: None, place: Location::Host, origin };
    let record =
        if is_refusal { Record::Memory(refusal) } else { Record::Boundary(Boundary::Call) };
    let time = Time::now();
    runner.append(time, &record);
    time
}

/// The same cases each time. A case that fills the ring takes about a second.
fn cases(cases: u32) -> ProptestConfig {
    let (rng_seed, failure_persistence) = (RngSeed::Fixed(1), None);
    let usual = ProptestConfig::default();
    ProptestConfig { cases, rng_seed, failure_persistence, max_shrink_time: 60_000, ..usual }
}

/// `spans` has the number of events after each boundary. Returns the size of the compacted log.
fn check_compacting(habits: Habits, spans: &[usize], cap: usize) -> u64 {
    let run = Run::new();
    let (writer, mut engine) = (run.join("engine", cap), Engine::new(habits, 0..2));
    let mut boundaries = Vec::new();
    for events in spans {
        boundaries.push(boundary(&writer, false));
        engine.work(&writer, *events);
    }
    drop(writer);
    assert!(run.compact("engine", cap));
    let (read, ending) = read_on(&mut run.reader("engine"));
    assert_eq!(ending, Ending::Whole);
    assert!(Figures::of(&read, &boundaries) == Figures::of(&engine.written, &boundaries));
    let mut reader = run.reader("engine");
    let records: Vec<_> = std::iter::from_fn(|| reader.read().ok()).collect();
    let times = records.iter().filter(|(_, it)| matches!(it, Record::Boundary(_)));
    assert_eq!(times.map(|(time, _)| *time).collect::<Vec<_>>(), boundaries);
    fs::metadata(run.path("engine")).unwrap().len()
}

/// A log with its unused end, and the length of the rest.
fn log_of(habits: Habits, events: usize) -> (Vec<u8>, usize) {
    let run = Run::new();
    Engine::new(habits, 0..1).work(&run.join("engine", CAP), events);
    let log = fs::read(run.path("engine")).unwrap();
    let used = log.iter().rposition(|byte| *byte != 0).unwrap();
    (log, used)
}

/// Cuts the log at each of the places, and flips that bit there.
fn check_damage(mut log: Vec<u8>, places: impl Iterator<Item = (usize, u8)>) {
    let read = |bytes: &[u8]| Some(read_on(&mut Reader::open(Cursor::new(bytes)).ok()?));
    let whole = read(&log).unwrap().0;
    for (at, bit) in places {
        let cut = read(&log[..at]);
        assert!(cut.as_ref().is_none_or(|(_, ending)| *ending != Ending::Whole), "cut at {at}");
        log[at] ^= 1 << bit;
        for (found, ending) in [cut, read(&log)].into_iter().flatten() {
            assert!(whole.starts_with(&found), "byte {at}");
            assert!(found.len() == whole.len() || ending != Ending::Whole, "byte {at}");
        }
        log[at] ^= 1 << bit;
    }
}

proptest! {
    #![proptest_config(cases(40))]

    #[test]
    fn compacting_keeps_every_figure_and_record(
        habits in habits(),
        spans in vec(prop_oneof![0..4_usize, 0..600_usize], 0..12),
    ) {
        // The last span makes the log large enough to be compacted.
        check_compacting(habits, &[&spans[..], &[2100]].concat(), 1 << 20);
    }
}

proptest! {
    #![proptest_config(cases(1))]

    #[test]
    fn folding_keeps_every_figure_at_the_boundaries_of_another_process(
        habits in habits(),
        spans in vec((20_000..30_000_usize, 0..3_usize, any::<bool>()), 14),
    ) {
        let run = Run::new();
        let (runner, writer) = (run.join("runner", CAP), run.join("engine", CAP));
        let (mut engine, mut boundaries) = (Engine::new(habits, 0..2), Vec::new());
        for (long, short, is_refusal) in spans {
            for events in [long, short] {
                engine.work(&writer, events);
                boundaries.push(boundary(&runner, is_refusal));
            }
        }
        let (read, ending) = read_on(&mut run.reader("engine"));
        assert_eq!(ending, Ending::Whole);
        let unfolded = engine.written.len() % STRETCH;
        assert!(read.len() - unfolded < engine.written.len() / 10, "{} are left", read.len());
        assert!(Figures::of(&read, &boundaries) == Figures::of(&engine.written, &boundaries));

        let (log, mut copy) = (fs::read(run.path("engine")).unwrap(), Vec::new());
        copy_log(Cursor::new(log), &mut copy, |_| false).unwrap();
        assert!(read_on(&mut Reader::open(Cursor::new(copy)).unwrap()) == (read, Ending::Whole));
    }

    #[test]
    fn compacting_goes_on_where_the_writer_stopped_folding(
        habits in habits(),
        spans in vec(9000..11_000_usize, 30),
    ) {
        // The ring has been folded never, once and twice.
        for spans in [&spans[..10], &spans[..14], &spans] {
            assert!(check_compacting(habits.clone(), spans, CAP) < 400 << 10);
        }
    }

    #[test]
    fn folding_keeps_every_figure_when_it_begins_in_the_middle_of_a_log(
        habits in habits(),
        spans in vec(30_000..40_000_usize, 11),
    ) {
        // A sixteenth of this cap has room for the ring and for one stretch that is kept whole.
        let size = check_compacting(habits, &spans, 104 << 20);
        assert!((1 << 20..3 << 20).contains(&size), "{size} bytes");
    }

    #[test]
    fn a_live_reader_knows_what_is_held_and_was_made_however_far_it_falls_behind(habits in habits()) {
        let run = Run::new();
        let (writer, mut engine) = (run.join("engine", CAP), Engine::new(habits, 0..1));
        let (mut reader, mut held) = (run.reader("engine"), BTreeMap::new());
        let mut made = BTreeMap::<_, u64>::new();
        for events in [0, 10, 5000, 140_000, 1, 80_000, 5000, 260_000, 100] {
            engine.work(&writer, events);
            // After a compaction, another reader takes over.
            let bookmark = std::mem::replace(&mut reader, run.reader("engine")).bookmark();
            reader.go_to(bookmark);
            reader.resume(true).unwrap();
            let (read, ending) = read_on(&mut reader);
            for (_, memory) in read {
                match memory {
                    Memory::Tensor { address, bytes, origin, .. } => {
                        assert_eq!(held.insert(address, bytes), None);
                        *made.entry(origin.stack).or_default() += 1;
                    }
                    Memory::Folded { count, origin, .. } => {
                        *made.entry(origin.stack).or_default() += count
                    }
                    Memory::TensorEnd { address } => drop(held.remove(&address)),
                    _ => {}
                }
            }
            let live = engine.live.iter().map(|event| (event.address, event.bytes));
            assert_eq!(held, live.collect());
            assert_eq!((ending, reader.is_behind()), (Ending::Whole, false));
        }
        let sites = Figures::of(&engine.written, &[]).sites;
        assert_eq!(made, sites.into_iter().map(|((stack, _), site)| (stack, site.0)).collect());
    }

    #[test]
    fn threads_lose_nothing_while_the_ring_is_folded_and_read(habits in vec(habits(), 4)) {
        let run = Run::new();
        let writer = run.join("engine", CAP);
        let on_its_own_card = |(device, habits)| Engine::new(habits, device..device + 1);
        let mut engines: Vec<_> = (0..).zip(habits).map(on_its_own_card).collect();
        std::thread::scope(|scope| {
            let work = engines.iter_mut().map(|it| scope.spawn(|| it.work(&writer, 70_000)));
            let (threads, mut reader) = (work.collect::<Vec<_>>(), run.reader("engine"));
            while threads.iter().any(|thread| !thread.is_finished()) {
                reader.resume(true).unwrap();
                assert_eq!(read_on(&mut reader).1, Ending::Whole);
                std::thread::yield_now();
            }
        });
        let (read, ending) = read_on(&mut run.reader("engine"));
        let figures = Figures::of(&read, &[]);
        let live = engines.iter().flat_map(|it| &it.live);
        let mut live: Vec<_> = live.map(|it| it.address).collect();
        live.sort_unstable();
        assert_eq!((figures.held.into_keys().collect(), ending), (live, Ending::Whole));
        let made = figures.sites.values().map(|site| site.0 as usize).sum::<usize>();
        assert_eq!(2 * made - engines.iter().map(|it| it.live.len()).sum::<usize>(), 4 * 70_000);
    }

    #[test]
    fn no_cut_or_flipped_bit_in_the_ring_changes_or_hides_an_event_silently(
        habits in habits(),
        bits in vec(0..8_u8, 101),
    ) {
        let (log, used) = log_of(habits, 60);
        check_damage(log, (0..used).zip(bits.into_iter().cycle()));
    }

    #[test]
    fn nor_does_one_in_a_folded_log(
        habits in habits(),
        places in vec((any::<Index>(), 0..8_u8), 24),
    ) {
        let (log, used) = log_of(habits, 135_000);
        // The log has its batch at its end, and its newest cells some way before that.
        let from_the_end = |(power, (index, bit)): (usize, (Index, u8))| {
            (used - index.index(used.min(1 << power)), bit)
        };
        check_damage(log, places.into_iter().enumerate().map(from_the_end));
    }
}

#[test]
fn compacting_leaves_a_damaged_log_and_a_small_runs_alone() {
    let run = Run::new();
    Engine::new(Habits::plain(), 0..1).work(&run.join("engine", CAP), 100_000);
    assert!(!run.compact("engine", 1 << 30));
    let whole = fs::read(run.path("engine")).unwrap();
    for at in [16, 40, 70, 1 << 20] {
        let mut damaged = whole.clone();
        damaged[at] ^= 1;
        fs::write(run.path("engine"), damaged).unwrap();
        assert!(!run.compact("engine", CAP), "byte {at}");
    }
    fs::write(run.path("engine"), &whole[..1 << 20]).unwrap();
    assert!(!run.compact("engine", CAP));
}

#[test]
fn a_run_that_is_small_for_its_cap_keeps_every_event() {
    let run = Run::new();
    let mut engine = Engine::new(Habits::plain(), 0..1);
    engine.work(&run.join("engine", 1 << 30), 140_000);
    assert!(read_on(&mut run.reader("engine")) == (engine.written, Ending::Whole));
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
