//! The reader on damaged and hostile files. `tests/storage/test_pack_damage.py` goes on to a verdict.

use std::collections::BTreeMap;
use std::io::{Read, Write};

use proptest::prelude::*;
use tar::{EntryType, Header};

use super::read::{MAX_JSON, Refusal, unpack};
use super::{MAGIC, MANIFEST, VERSION};
use crate::scenario::seeded;
use crate::units::Bytes;

const LIMIT: Bytes = Bytes(1 << 30);
const EMPTY: &[u8] =
    br#"{"gputrace": "", "until": null, "cards": [], "symbols": {"modules": {}, "sources": {}}}"#;

/// The name is written as it is, which `tar` would refuse for most of these.
fn header(name: &str, kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_cksum();
    header
}

fn archive(members: &[(&str, EntryType, &[u8])]) -> Vec<u8> {
    let mut builder = tar::Builder::new(Vec::new());
    for &(name, kind, data) in members.iter().chain(&[(MANIFEST, EntryType::Regular, EMPTY)]) {
        builder.append(&header(name, kind, data.len() as u64), data).unwrap();
    }
    builder.into_inner().unwrap()
}

fn packed(mut archive: impl Read) -> Vec<u8> {
    let mut file = MAGIC.to_vec();
    file.write_all(&VERSION.to_le_bytes()).unwrap();
    let mut encoder = zstd::Encoder::new(file, 1).unwrap();
    encoder.include_checksum(true).unwrap();
    std::io::copy(&mut archive, &mut encoder).unwrap();
    encoder.finish().unwrap()
}

fn sample() -> Vec<u8> {
    let log: Vec<_> = (0..700_u32).map(|index| (index * index % 7) as u8).collect();
    archive(&[("a.gtlog", EntryType::Regular, &log), ("b.lost", EntryType::Regular, b"")])
}

/// The files that it wrote. Whatever the outcome, they are plain files within their folder.
fn open(file: &[u8]) -> Result<BTreeMap<String, Vec<u8>>, Refusal> {
    let outer = tempfile::tempdir().unwrap();
    let folder = outer.path().join("folder");
    std::fs::create_dir(&folder).unwrap();
    let outcome = unpack(file, &folder, LIMIT);
    assert_eq!(outer.path().read_dir().unwrap().count(), 1);
    let files = folder.read_dir().unwrap().map(Result::unwrap).map(|entry| {
        assert!(entry.file_type().unwrap().is_file());
        (entry.file_name().into_string().unwrap(), std::fs::read(entry.path()).unwrap())
    });
    let files = files.collect();
    outcome.map(|_| files)
}

fn refusal(file: &[u8]) -> String {
    open(file).unwrap_err().to_string()
}

#[test]
fn a_cut_at_any_byte_is_named_as_one() {
    let file = packed(&sample()[..]);
    assert_eq!(open(&file).unwrap()["a.gtlog"].len(), 700);
    for length in 1..file.len() {
        assert!(refusal(&file[..length]).contains("cut short"), "{length}");
    }
}

#[test]
fn no_flipped_bit_changes_what_is_unpacked() {
    let file = packed(&sample()[..]);
    let whole = open(&file).unwrap();
    for bit in 0..file.len() * 8 {
        let mut damaged = file.clone();
        damaged[bit / 8] ^= 1 << (bit % 8);
        assert!(open(&damaged).ok().is_none_or(|files| files == whole), "{bit}");
    }
}

/// A position in a header: in the name, the size, the type or the magic, or anywhere.
fn any_field() -> impl Strategy<Value = usize> {
    prop_oneof![0..8usize, 124..136usize, Just(156), 257..265usize, 0..512usize]
}

proptest! {
    #![proptest_config(seeded(1500))]

    /// `open` checks that nothing is written outside its folder.
    #[test]
    fn random_headers_with_true_checksums_stay_within_the_folder(
        edits in prop::collection::vec((any_field(), prop::sample::select(&b"\0./01257xgLKS\x80\xff"[..])), 1..6),
    ) {
        let mut archive = sample();
        let mut first = Header::from_byte_slice(&archive[..512]).clone();
        edits.into_iter().for_each(|(at, byte)| first.as_mut_bytes()[at] = byte);
        first.set_cksum();
        archive[..512].copy_from_slice(first.as_bytes());
        let _ = open(&packed(&archive[..]));
    }
}

#[test]
fn only_plain_files_with_plain_names_are_written() {
    let elsewhere = tempfile::tempdir().unwrap();
    let absolute = elsewhere.path().join("x");
    for name in ["../x", absolute.to_str().unwrap(), "a/b", "..", "."] {
        let file = packed(&archive(&[(name, EntryType::Regular, b"x")])[..]);
        assert!(refusal(&file).contains("not a plain file"), "{name}");
    }
    assert!(!absolute.exists());
    use EntryType::*;
    for kind in [Symlink, Link, Directory, Fifo, Char, GNULongName, GNUSparse, XHeader] {
        assert!(refusal(&packed(&archive(&[("x", kind, b"")])[..])).contains("not a plain file"));
    }
    let twice = archive(&[("x", Regular, b"1"), ("x", Regular, b"2")]);
    assert!(refusal(&packed(&twice[..])).contains("a file twice"));
}

#[test]
fn a_size_past_a_limit_is_refused_before_it_is_read() {
    for (name, size, cause) in [
        ("a.gtlog", LIMIT.0 + 1, "unpacks to more than 1.00 GiB"),
        ("a.gtlog", u64::MAX >> 2, "unpacks to more than 1.00 GiB"),
        (MANIFEST, MAX_JSON.0 + 1, "over 256.00 MiB of JSON"),
    ] {
        let file = packed(&header(name, EntryType::Regular, size).as_bytes()[..]);
        assert!(refusal(&file).contains(cause), "{size}");
    }
    let endless = packed((&sample()[..]).chain(std::io::repeat(0).take(4 << 20)));
    assert!(refusal(&endless).contains("goes on after its last file"));
}

#[test]
fn two_packed_files_in_one_are_not_taken_for_the_first() {
    let file = packed(&sample()[..]);
    assert!(refusal(&[&file[..], &file].concat()).contains("goes on after its last file"));
}
