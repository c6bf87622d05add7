//! What `/proc` says of a process, read without allocating.

use std::fmt::Write;
use std::time::SystemTime;

use arrayvec::{ArrayString, ArrayVec};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, Result};
use rustix::process::{Pid, Signal, test_kill_process};

use crate::{Domain, ProcessKey, Start, Time};

/// The kernel's name for a process.
pub type Name = ArrayVec<u8, 16>;

pub struct Stat {
    pub key: ProcessKey,
    pub name: Name,
    pub parent: u32,
    /// It has ended, or nothing can stop it from ending.
    pub ended: bool,
}

pub fn own_pid() -> u32 {
    rustix::process::getpid().as_raw_pid() as u32
}

/// As much of the file as one read gives.
pub fn read<'a>(path: &str, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let file = rustix::fs::open(path, OFlags::RDONLY | OFlags::CLOEXEC, Mode::empty())?;
    let length = rustix::io::retry_on_intr(|| rustix::io::read(&file, &mut *buffer))?;
    Ok(&buffer[..length])
}

/// `None` if `/proc` is missing, or belongs to another pid namespace.
pub fn own_stat() -> Option<Stat> {
    stat_at("/proc/self/stat").ok().filter(|stat| stat.key.pid == own_pid())
}

pub fn stat(pid: u32) -> Result<Stat> {
    let mut path = ArrayString::<32>::new();
    let _ = write!(path, "/proc/{pid}/stat");
    stat_at(&path)
}

fn stat_at(path: &str) -> Result<Stat> {
    parse(read(path, &mut [0; 1024])?).ok_or(Errno::INVAL)
}

fn parse(line: &[u8]) -> Option<Stat> {
    const EXITING: u64 = 0x4;
    const SIGNALLED: u64 = 0x400;
    let open = line.iter().position(|byte| *byte == b'(')?;
    let close = line.iter().rposition(|byte| *byte == b')')?;
    let rest = str::from_utf8(line.get(close + 2..)?).ok()?;
    // Numbered as in proc(5).
    let field = |number: usize| rest.split(' ').nth(number - 3)?.parse::<u64>().ok();
    let (flags, threads) = (field(9)?, field(20)?);
    // Any fatal signal becomes a pending SIGKILL as it is sent.
    let killed = field(31)? >> (Signal::KILL.as_raw() - 1) & 1 == 1 || flags & SIGNALLED != 0;
    // A main thread that has exited shows as a zombie while the other threads run.
    let exited = (rest.starts_with(['Z', 'X']) || flags & EXITING != 0) && threads <= 1;
    let pid = str::from_utf8(&line[..open]).ok()?.trim().parse().ok()?;
    Some(Stat {
        key: ProcessKey { pid, start_ticks: field(22)? },
        name: line.get(open + 1..close)?.iter().copied().take(16).collect(),
        parent: field(4)? as u32,
        ended: killed || exited,
    })
}

/// In doubt, it lives.
pub fn lives(key: ProcessKey) -> bool {
    match stat(key.pid) {
        Ok(stat) => !stat.ended && (stat.key == key || key.start_ticks == 0),
        // `/proc` may hide a process that exists.
        Err(_) => Pid::from_raw(key.pid as i32)
            .is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH)),
    }
}

/// A [`Start`] with this machine's part filled in. Unlike the rest of this module, it allocates.
pub fn describe_machine() -> Start {
    let mut buffer = [0; 64];
    let boot_id = read("/proc/sys/kernel/random/boot_id", &mut buffer).unwrap_or_default();
    let namespace = rustix::fs::stat("/proc/self/ns/pid").map_or(0, |stat| stat.st_ino);
    let unix_nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    Start {
        domain: Domain(crc32fast::hash(&[boot_id, &namespace.to_le_bytes()].concat())),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        boot_id: String::from_utf8_lossy(boot_id).trim().to_owned(),
        boot_unix_nanos: unix_nanos.saturating_sub(Time::now().0),
        directory: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
        ..Start::default()
    }
}
