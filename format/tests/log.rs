use std::fs;
use std::path::Path;

use gputrace_format::{Ending, Key, Memory, OpenError, Reader, Record, Time, VERSION, Writer};

fn release(address: u64) -> Record {
    Record::Memory(Memory::Release { key: Key::Pointer(address) })
}

fn read_all(bytes: &[u8]) -> Result<(Vec<Record>, Ending), OpenError> {
    let mut reader = Reader::open(std::io::Cursor::new(bytes))?;
    let mut records = Vec::new();
    loop {
        match reader.read() {
            Ok((_, record)) => records.push(record),
            Err(ending) => return Ok((records, ending)),
        }
    }
}

/// The bytes of a log written by `write`, which begins with `release(0)`.
fn log(limit: usize, write: impl FnOnce(&Writer, &Path)) -> Vec<u8> {
    let folder = tempfile::tempdir().unwrap();
    let (path, link) = (folder.path().join("a.gtlog"), folder.path().join("link"));
    let writer = Writer::create(&path, limit, &release(0)).unwrap();
    fs::hard_link(&path, &link).unwrap();
    write(&writer, &path);
    fs::read(link).unwrap()
}

fn append(writer: &Writer, addresses: std::ops::Range<u64>) {
    addresses.for_each(|address| writer.append(Time::now(), &release(address)));
}

/// Ten records of 24 bytes after the header.
fn small_log() -> Vec<u8> {
    log(1 << 20, |writer, _| append(writer, 1..10))[..64 + 10 * 24].to_vec()
}

#[test]
fn threads_lose_nothing_while_the_file_grows() {
    let bytes = log(1 << 30, |writer, _| {
        std::thread::scope(|scope| {
            for thread in 0..8 {
                scope.spawn(move || append(writer, 1 + thread * 20_000..1 + (thread + 1) * 20_000));
            }
        });
    });
    let (records, ending) = read_all(&bytes).unwrap();
    let mut keys: Vec<_> = records
        .iter()
        .map(|record| match record {
            Record::Memory(Memory::Release { key }) => *key,
            other => panic!("never written: {other:?}"),
        })
        .collect();
    keys.sort();
    assert_eq!(keys, (0..=160_000).map(Key::Pointer).collect::<Vec<_>>());
    assert_eq!(ending, Ending::Whole);
}

#[test]
fn a_record_keeps_the_place_where_it_began_and_counts_only_if_committed() {
    let bytes = log(1 << 20, |writer, _| {
        let first = writer.begin(Time(1), &release(1)).unwrap();
        writer.begin(Time(2), &release(2)).unwrap().cancel();
        let _torn = writer.begin(Time(3), &release(3));
        writer.append(Time(4), &release(4));
        first.commit();
    });
    assert_eq!(read_all(&bytes).unwrap(), ([0, 1, 4].map(release).to_vec(), Ending::Whole));
}

#[test]
fn a_full_log_stops_and_counts_what_it_dropped() {
    let (records, ending) = read_all(&log(64 << 10, |writer, _| append(writer, 1..5000))).unwrap();
    assert_eq!(records.len(), (65_536 - 64) / 24);
    assert!(matches!(ending, Ending::Stopped { dropped, .. } if dropped == 5000 - 2728));
}

#[test]
fn a_log_whose_file_was_replaced_stops_and_leaves_the_new_file_alone() {
    let bytes = log(1 << 30, |writer, path| {
        fs::remove_file(path).unwrap();
        fs::write(path, "another's").unwrap();
        append(writer, 1..5000);
        assert_eq!(fs::read(path).unwrap(), b"another's");
    });
    assert!(matches!(read_all(&bytes).unwrap().1, Ending::Stopped { .. }));
}

#[test]
fn a_log_cut_at_any_byte_gives_its_whole_records_and_says_so() {
    let bytes = small_log();
    for length in 0..bytes.len() {
        match read_all(&bytes[..length]) {
            Err(error) => assert!(length < 64 && matches!(error, OpenError::Cut)),
            Ok((records, ending)) => {
                assert_eq!(
                    records,
                    (0..(length as u64 - 64) / 24).map(release).collect::<Vec<_>>()
                );
                assert!(matches!(ending, Ending::Damaged(_)), "cut at {length}");
            }
        }
    }
}

#[test]
fn no_flipped_bit_changes_a_record_or_hides_one_silently() {
    let whole: Vec<_> = (0..10).map(release).collect();
    let intact = small_log();
    for bit in 0..intact.len() * 8 {
        let mut bytes = intact.clone();
        bytes[bit / 8] ^= 1 << (bit % 8);
        if let Ok((records, ending)) = read_all(&bytes) {
            assert!(whole.starts_with(&records), "bit {bit}");
            assert!(records == whole || ending != Ending::Whole, "bit {bit}");
        }
    }
}

#[test]
fn a_newer_format_is_refused_with_both_versions() {
    let mut bytes = small_log();
    bytes[8] = 9;
    let message = read_all(&bytes).unwrap_err().to_string();
    assert!(message.contains("version 9") && message.contains(&format!("version {VERSION}")));
}

#[test]
fn a_live_reader_waits_at_a_pending_record_and_resumes_after_it() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("live.gtlog");
    let writer = Writer::create(&path, 1 << 20, &Record::Exec).unwrap();
    let mut reader = Reader::open(fs::File::open(&path).unwrap()).unwrap();
    let mut read_on = |live| {
        reader.resume(live).unwrap();
        let records: Vec<_> = std::iter::from_fn(|| Some(reader.read().ok()?.1)).collect();
        (records, reader.is_behind())
    };
    let pending = writer.begin(Time::now(), &Record::ExecFailed).unwrap();
    writer.append(Time::now(), &Record::Exit);
    assert_eq!(read_on(true), (vec![Record::Exec], true));
    pending.commit();
    assert_eq!(read_on(true), (vec![Record::ExecFailed, Record::Exit], false));

    let _killed = writer.begin(Time::now(), &Record::ExecFailed);
    writer.append(Time::now(), &Record::Exit);
    assert_eq!(read_on(false), (vec![Record::Exit], false));
}
