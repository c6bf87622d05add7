//! What `/proc` says of a process, read without allocating unless a function says so.

use std::fmt::Write;
use std::time::SystemTime;

use arrayvec::{ArrayString, ArrayVec};
use rustix::fs::OFlags;
use rustix::io::{Errno, Result};
use rustix::path::Arg;
use rustix::process::{Pid, Signal, test_kill_process};

use crate::file::File;
use crate::layout::hash;
use crate::run_directory::RECORDED_VARIABLES;
use crate::{Domain, Living, ProcessKey, Start, Time};

pub const COMMAND_LINE_BYTES: usize = 4096;

/// The kernel's name for a process.
pub type Name = ArrayVec<u8, 16>;

pub struct Stat {
    pub key: ProcessKey,
    pub name: Name,
    pub parent: u32,
    /// It has ended, or nothing can stop it from ending.
    pub ended: bool,
    /// The thread waits for an event, and not for a CPU or a disk.
    pub is_asleep: bool,
    /// It has not called `exec` since it was forked.
    pub is_fork: bool,
    /// As `waitpid` gives it, while the process is a zombie.
    pub status: Option<i32>,
}

pub fn own_pid() -> u32 {
    rustix::process::getpid().as_raw_pid() as u32
}

/// As much of the file as one read gives.
pub fn read<'a>(path: &str, buffer: &'a mut [u8]) -> Result<&'a [u8]> {
    let file = path.into_with_c_str(|path| File::open(path, OFlags::RDONLY))?;
    let length = rustix::io::retry_on_intr(|| rustix::io::read(&file, &mut *buffer))?;
    Ok(&buffer[..length])
}

/// `None` if `/proc` is missing, or belongs to another pid namespace.
pub fn own_stat() -> Option<Stat> {
    stat_of("self", own_pid()).ok()
}

pub fn stat(pid: u32) -> Result<Stat> {
    stat_of(pid, pid)
}

/// Each thread of this process. It allocates.
pub fn own_threads() -> impl Iterator<Item = Stat> {
    let entries = std::fs::read_dir("/proc/self/task").into_iter().flatten().flatten();
    entries.filter_map(|entry| stat_of("self", entry.file_name().to_str()?.parse().ok()?).ok())
}

/// A thread's file. A process is read through its main thread's, since qemu makes up the
/// process's own, with another start time.
fn stat_of(process: impl std::fmt::Display, pid: u32) -> Result<Stat> {
    let mut path = ArrayString::<48>::new();
    let _ = write!(path, "/proc/{process}/task/{pid}/stat");
    parse(read(&path, &mut [0; 1024])?).ok_or(Errno::INVAL)
}

fn parse(line: &[u8]) -> Option<Stat> {
    const EXITING: u64 = 0x4;
    const NO_EXEC: u64 = 0x40;
    const SIGNALLED: u64 = 0x400;
    let open = line.iter().position(|byte| *byte == b'(')?;
    let close = line.iter().rposition(|byte| *byte == b')')?;
    let rest = str::from_utf8(line.get(close + 2..)?).ok()?.trim_end();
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
        is_asleep: rest.starts_with('S'),
        is_fork: flags & NO_EXEC != 0,
        status: rest.starts_with('Z').then(|| field(52)).flatten().map(|status| status as i32),
    })
}

/// This process, and its present ancestors.
pub fn callers() -> impl Iterator<Item = u32> {
    std::iter::successors(own_stat(), |child| stat(child.parent).ok()).map(|stat| stat.key.pid)
}

pub fn exists(pid: u32) -> bool {
    Pid::from_raw(pid as i32).is_some_and(|pid| test_kill_process(pid) != Err(Errno::SRCH))
}

/// In doubt, it lives.
pub fn lives(key: ProcessKey) -> bool {
    Living::look(key).is_some()
}

/// The process's name as `ps` would show it, and the start of its command line. It allocates.
pub fn title(stat: &Stat) -> (String, Vec<String>) {
    let mut line = vec![0; COMMAND_LINE_BYTES];
    let line = read(&format!("/proc/{}/cmdline", stat.key.pid), &mut line).unwrap_or_default();
    let arguments = split_arguments(line);
    (display_name(String::from_utf8_lossy(&stat.name).into_owned(), &arguments), arguments)
}

pub fn split_arguments(line: &[u8]) -> Vec<String> {
    String::from_utf8_lossy(line)
        .trim_end_matches(['\0', ' '])
        .split('\0')
        .map(Into::into)
        .collect()
}

/// The kernel's name has 15 bytes; a title that a program gives itself may be longer.
pub fn display_name(name: String, arguments: &[String]) -> String {
    let first = arguments.first().map_or("", String::as_str);
    let program = first.rsplit('/').next().unwrap_or(first);
    let is_title = arguments.len() == 1 && !first.is_empty() && !first.starts_with(['/', '.']);
    match () {
        () if is_title => first.to_owned(),
        () if program.starts_with(&name) => program.to_owned(),
        () => name,
    }
}

/// A [`Start`] with this machine's part filled in. It allocates.
pub fn describe_machine() -> Start {
    let mut buffer = [0; 64];
    let boot_id = read("/proc/sys/kernel/random/boot_id", &mut buffer).unwrap_or_default();
    let namespace = rustix::fs::stat("/proc/self/ns/pid").map_or(0, |stat| stat.st_ino);
    let unix_nanos = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos() as u64;
    let recorded = |name: &&str| Some((name.to_string(), std::env::var(name).ok()?));
    Start {
        domain: Domain(hash(namespace, boot_id) as u32),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        boot_id: String::from_utf8_lossy(boot_id).trim().to_owned(),
        boot_unix_nanos: unix_nanos.saturating_sub(Time::now().0),
        directory: std::env::current_dir().unwrap_or_default().to_string_lossy().into_owned(),
        variables: RECORDED_VARIABLES.iter().filter_map(recorded).collect(),
        ..Start::default()
    }
}
