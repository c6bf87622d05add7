//! Reads that overlap a writer's work. The file changes between two reads, as each test chooses.

use std::cell::RefCell;
use std::collections::{BTreeSet, VecDeque};
use std::io::{self, Cursor, Read, Seek, SeekFrom};
use std::ops::Range;
use std::rc::Rc;

use gputrace_format::{
    Ending, Key, Memory, Origin, Reader, Record, TensorEvent, Time, Writer, copy_log,
};
use twox_hash::XxHash3_64;

const HEADER: usize = 64;
/// The length of the slot of one of these tests' records, and that of a cell in the ring.
const SLOT: usize = 24;
const CELL: usize = 48;
const FIRST_CELL: usize = HEADER + SLOT + 16;
/// The writer makes batches at the event of this number, and writes over cells from 131,072.
const STRETCH: u64 = 114_688;
const PENDING: u8 = 0x5a;
const BATCH: [u8; 2] = [0x3c, 0x3c];

/// What the file holds, from one stage to the next. A stage ends with a read that has its byte.
#[derive(Clone)]
struct Changing(Rc<RefCell<Stages>>);

struct Stages {
    early: VecDeque<(Vec<u8>, usize)>,
    last: Vec<u8>,
    position: u64,
}

impl Changing {
    fn new(early: impl Into<VecDeque<(Vec<u8>, usize)>>, last: Vec<u8>) -> Self {
        Self(Rc::new(RefCell::new(Stages { early: early.into(), last, position: 0 })))
    }

    fn assert_at_last_stage(&self) {
        assert_eq!(self.0.borrow().early.len(), 0, "stages were left over");
    }

    fn with_file<T>(&self, work: impl FnOnce(&mut Cursor<&Vec<u8>>) -> T) -> (T, Range<u64>) {
        let stages = &mut *self.0.borrow_mut();
        let mut file = Cursor::new(stages.early.front().map_or(&stages.last, |(bytes, _)| bytes));
        file.set_position(stages.position);
        let result = work(&mut file);
        (result, std::mem::replace(&mut stages.position, file.position())..file.position())
    }
}

impl Read for Changing {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (result, read) = self.with_file(|file| file.read(buffer));
        let early = &mut self.0.borrow_mut().early;
        if early.front().is_some_and(|(_, byte)| read.contains(&(*byte as u64))) {
            early.pop_front();
        }
        result
    }
}

impl Seek for Changing {
    fn seek(&mut self, to: SeekFrom) -> io::Result<u64> {
        self.with_file(|file| file.seek(to)).0
    }
}

struct Log(tempfile::TempDir, Writer);

impl Log {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let writer = Writer::create(&folder.path().join("a.gtlog"), 64 << 20, &release(0)).unwrap();
        Self(folder, writer)
    }

    fn bytes(&self) -> Vec<u8> {
        std::fs::read(self.0.path().join("a.gtlog")).unwrap()
    }

    fn with_records(self, numbers: Range<u64>) -> Vec<u8> {
        numbers.for_each(|number| self.1.append(Time::now(), &release(number)));
        self.bytes()
    }

    /// None is freed, so none is folded away.
    fn with_tensors(&self, numbers: Range<u64>) -> Vec<u8> {
        let origin = Some(Origin::default());
        for number in numbers {
            self.1.append_tensor(TensorEvent { address: number + 1, bytes: 1, device: 0, origin });
        }
        self.bytes()
    }
}

fn release(address: u64) -> Record {
    Record::Memory(Memory::Release { key: Key::Pointer(address) })
}

fn changed(log: &[u8], at: usize, bytes: &[u8]) -> Vec<u8> {
    [&log[..at], bytes, &log[at + bytes.len()..]].concat()
}

/// The log with that slot's tag as it was before the slot was settled.
fn with_pending(log: &[u8], at: usize) -> Vec<u8> {
    let seed = u64::from_le_bytes([PENDING, PENDING, log[at + 2], log[at + 3], 0, 0, 0, 0]);
    let checksum = XxHash3_64::oneshot_with_seed(seed, &[]);
    changed(log, at, &(checksum << 32 | seed).to_le_bytes())
}

/// Where the log's batches are.
fn batches(log: &[u8]) -> Vec<usize> {
    let length = |at: usize| 8 + 8 * usize::from(u16::from_le_bytes([log[at + 2], log[at + 3]]));
    let slots = std::iter::successors(Some(HEADER), |at| Some(at + length(*at)));
    let slots = slots.take_while(|at| log.get(*at).is_some_and(|state| *state != 0));
    slots.filter(|at| log[*at..].starts_with(&BATCH)).collect()
}

/// The addresses of the first record and of each live tensor.
fn read_on(reader: &mut Reader<impl Read + Seek>, held: &mut BTreeSet<u64>) -> Ending {
    loop {
        match reader.read() {
            Ok((_, Record::Memory(Memory::Release { key: Key::Pointer(address) })))
            | Ok((_, Record::Memory(Memory::Tensor { address, .. }))) => _ = held.insert(address),
            Ok((_, Record::Memory(Memory::TensorEnd { address }))) => _ = held.remove(&address),
            Ok(_) => {}
            Err(ending) => return ending,
        }
    }
}

#[track_caller]
fn assert_whole(source: impl Read + Seek, count: usize) {
    let mut held = BTreeSet::new();
    let ending = read_on(&mut Reader::open(source).unwrap(), &mut held);
    assert_eq!((ending, held.len()), (Ending::Whole, count));
}

fn copied(source: Changing) -> Cursor<Vec<u8>> {
    let mut copy = Vec::new();
    copy_log(source, &mut copy, |_| false).unwrap();
    Cursor::new(copy)
}

#[test]
fn a_record_whose_tag_is_seen_before_its_body_is_read_and_copied_whole() {
    let (log, at) = (Log::new().with_records(1..10), HEADER + 5 * SLOT);
    let half_a_tag = changed(&log, at + 4, &[0; 4]);
    let no_body = changed(&log, at + 8, &[0; SLOT - 8]);
    let file = || {
        let early = [(half_a_tag.clone(), at + SLOT - 1), (no_body.clone(), at + SLOT - 1)];
        Changing::new(early, log.clone())
    };
    assert_whole(file(), 10);
    assert_whole(copied(file()), 10);
}

#[test]
fn a_torn_count_in_the_header_is_read_again() {
    let log = Log::new().with_tensors(0..10);
    for count in [16, 40] {
        let torn = changed(&log, count, &[!log[count]]);
        assert_whole(Changing::new([(torn, count)], log.clone()), 11);
    }
}

#[test]
fn a_cell_that_is_torn_and_then_written_over_is_found_in_its_batch() {
    let log = Log::new();
    let (early, late) = (log.with_tensors(0..1), log.with_tensors(1..140_000));
    let torn = changed(&early, FIRST_CELL + 8, &[0; CELL - 8]);
    let written_over = changed(&early, FIRST_CELL, &late[FIRST_CELL..][..CELL]);
    // Each attempt reads the slots up to this end of the log, and then the cell.
    let end = FIRST_CELL + 1024 * CELL;
    let stages =
        [(early.clone(), end), (torn, FIRST_CELL), (early, end), (written_over, FIRST_CELL)];
    let file = Changing::new(stages, late);
    assert_whole(file.clone(), 2);
    file.assert_at_last_stage();
}

#[test]
fn a_report_of_a_running_process_goes_back_for_a_batch_that_was_being_written() {
    let log = Log::new();
    let (early, late) = (log.with_tensors(0..STRETCH + 1), log.with_tensors(STRETCH + 1..140_000));
    let first = batches(&early)[0];
    let pending = with_pending(&early, first);
    // The reader passes the slot once for records, and once for batches.
    let file = Changing::new([(pending.clone(), first), (pending, first)], late);
    assert_whole(file.clone(), STRETCH as usize + 2);
    file.assert_at_last_stage();
}

#[test]
fn a_later_batch_does_not_end_the_tensors_of_one_that_was_being_written() {
    let log = Log::new().with_tensors(0..STRETCH + 1);
    let [first, second, ..] = batches(&log)[..] else { panic!("a stretch has several batches") };
    let length = ((second as u64) << 16) | (second as u64 % 65_521);
    let early = changed(&with_pending(&log[..second], first), 16, &length.to_le_bytes());
    // The batches are finished once the reader has had the first one's events from the ring.
    let ninth_piece_ends = HEADER + SLOT + 9 * (16 + 1024 * CELL);
    let file = Changing::new([(early, ninth_piece_ends - CELL / 2)], log);
    assert_whole(file.clone(), STRETCH as usize + 2);
    file.assert_at_last_stage();
}

#[test]
fn a_copy_has_the_batches_for_cells_that_were_written_over_before_it_got_to_them() {
    let log = Log::new();
    let (early, late) = (log.with_tensors(0..1000), log.with_tensors(1000..140_000));
    assert_whole(copied(Changing::new([(early, HEADER - 1)], late)), 1001);
}
