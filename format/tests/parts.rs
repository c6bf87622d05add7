//! A log that goes on in parts, while a reader follows it and the parts that it has passed are deleted.

use std::fs;
use std::io::Cursor;
use std::path::{Path, PathBuf};

use gputrace_format::run_directory::part_of;
use gputrace_format::{
    Counters, Ending, Key, LogFiles, Memory, Origin, Reader, Record, StackId, Start, TensorEvent,
    Time, Writer, copy_log, copy_part,
};

const CAP: usize = 256 << 20;

struct Log {
    folder: tempfile::TempDir,
    path: PathBuf,
    writer: Writer,
}

impl Log {
    fn new() -> Self {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("a.gtlog");
        let writer = Writer::join(&path, CAP, Start::default()).unwrap();
        Counters::open(folder.path(), "", CAP as u64).unwrap().ask_for_parts();
        Self { folder, path, writer }
    }

    fn append(&self, numbers: std::ops::Range<u64>) {
        numbers.for_each(|number| self.writer.append(Time::now(), &release(number)));
    }

    /// None is freed, so none is folded away.
    fn make_tensors(&self, numbers: std::ops::Range<u64>) {
        let origin = Some(Origin { thread: 1, stack: StackId(1) });
        for address in numbers {
            self.writer.append_tensor(TensorEvent { address, bytes: 512, device: 0, origin });
        }
    }

    fn parts(&self) -> Vec<(u64, PathBuf)> {
        let paths = fs::read_dir(self.folder.path()).unwrap().map(|entry| entry.unwrap().path());
        paths.filter_map(|path| Some((part_of(path.file_name()?.to_str()?)?.1, path))).collect()
    }

    fn delete_before(&self, offset: u64) {
        let count = LogFiles::new(self.path.clone()).parts_before(offset).unwrap();
        for (_, path) in self.parts().into_iter().filter(|(number, _)| *number < count) {
            fs::remove_file(path).unwrap();
        }
    }
}

fn release(number: u64) -> Record {
    Record::Memory(Memory::Release { key: Key::Pointer(number) })
}

fn open(path: &Path) -> Reader<LogFiles> {
    Reader::open(LogFiles::new(path.to_owned())).unwrap()
}

/// The numbers of at most that many releases and tensors, and how the log ends if it does.
fn numbers(reader: &mut Reader<LogFiles>, most: usize) -> (Vec<u64>, Option<Ending>) {
    let mut found = Vec::new();
    while found.len() < most {
        match reader.read() {
            Ok((_, Record::Memory(Memory::Release { key: Key::Pointer(address) })))
            | Ok((_, Record::Memory(Memory::Tensor { address, .. }))) => found.push(address),
            Ok(_) => {}
            Err(ending) => return (found, Some(ending)),
        }
    }
    (found, None)
}

fn whole(count: u64) -> (Vec<u64>, Option<Ending>) {
    ((0..count).collect(), Some(Ending::Whole))
}

#[test]
fn a_log_keeps_version_1_until_it_goes_on_in_parts() {
    let log = Log::new();
    log.append(0..30_000);
    assert_eq!((fs::read(&log.path).unwrap()[8], log.parts().len()), (1, 0));
    log.append(30_000..200_000);
    assert_eq!((fs::read(&log.path).unwrap()[8], log.parts().len()), (2, 4));
    assert_eq!(numbers(&mut open(&log.path), usize::MAX), whole(200_000));
}

#[test]
fn threads_lose_nothing_while_the_parts_behind_a_reader_are_deleted() {
    const EACH: u64 = 100_000;
    let (log, mut found) = (Log::new(), Vec::new());
    let mut bookmark = open(&log.path).bookmark();
    std::thread::scope(|scope| {
        let log = &log;
        let spawn = |thread| scope.spawn(move || log.append(thread * EACH..(thread + 1) * EACH));
        let threads: Vec<_> = (0..16).map(spawn).collect();
        loop {
            let is_over = threads.iter().all(|thread| thread.is_finished());
            let mut reader = open(&log.path);
            reader.go_to(bookmark.clone());
            reader.resume(true).unwrap();
            let (more, ending) = numbers(&mut reader, usize::MAX);
            assert_eq!(ending, Some(Ending::Whole));
            found.extend(more);
            bookmark = reader.bookmark();
            log.delete_before(bookmark.offset());
            if is_over {
                break;
            }
        }
    });
    found.sort_unstable();
    assert_eq!(found, whole(16 * EACH).0);
    assert_eq!(log.parts().len(), 1);
}

#[test]
fn a_free_that_is_under_way_keeps_its_part_mapped_while_the_log_moves_on() {
    let log = Log::new();
    log.append(0..60_000);
    let pending = log.writer.begin(Time::now(), &release(60_000)).unwrap();
    log.append(60_001..260_000);
    pending.commit();
    assert!(log.parts().len() >= 5, "a later part has needed the same window");
    assert_eq!(numbers(&mut open(&log.path), usize::MAX), whole(260_000));
}

#[test]
fn tensors_that_begin_late_outlast_the_parts_and_survive_a_copy() {
    let log = Log::new();
    log.append(0..60_000);
    for turn in 0..6 {
        let first = 60_000 + turn * 50_000;
        log.make_tensors(first..first + 30_000);
        log.append(first + 30_000..first + 50_000);
    }
    let copy = tempfile::tempdir().unwrap();
    for path in log.parts().into_iter().map(|(_, path)| path).chain([log.path.clone()]) {
        let (bytes, mut sink) = (Cursor::new(fs::read(&path).unwrap()), Vec::new());
        match path == log.path {
            true => copy_log(bytes, &mut sink, |_| false).unwrap(),
            false => copy_part(bytes, &mut sink, |_| false).unwrap(),
        }
        fs::write(copy.path().join(path.file_name().unwrap()), sink).unwrap();
    }
    assert_eq!(numbers(&mut open(&copy.path().join("a.gtlog")), usize::MAX), whole(360_000));

    let (mut reader, mut found) = (open(&log.path), Vec::new());
    while found.len() < 360_000 {
        let (more, ending) = numbers(&mut reader, 9_000);
        assert_eq!(ending, None);
        found.extend(more);
        let bookmark = reader.bookmark();
        log.delete_before(bookmark.offset());
        reader = open(&log.path);
        reader.go_to(bookmark);
    }
    assert_eq!((found, log.parts().len()), (whole(360_000).0, 1));
}

#[test]
fn a_missing_part_shows_as_damage() {
    let log = Log::new();
    log.append(0..200_000);
    fs::remove_file(log.path.with_extension("1.gtpart")).unwrap();
    let (found, ending) = numbers(&mut open(&log.path), usize::MAX);
    assert!(matches!(ending, Some(Ending::Damaged(_))), "{ending:?}");
    assert_eq!(found, whole(found.len() as u64).0);
}
