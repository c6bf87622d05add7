use std::io::{BufRead, BufReader, Write};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gputrace_format::collector_link::{Doorbell, why_socket_name};
use gputrace_format::run_directory::COUNTERS_EXTENSION;
use gputrace_format::{Time, procfs};

use super::{TextOrJson, tell};
use crate::collector::is_owners;
use crate::host::key_of;
use crate::live::Watcher;
use crate::render;
use crate::report::Builder;
use crate::rules::Suspects;
use crate::run::Occasion;

const POLL: Duration = Duration::from_millis(20);
/// For the process to hear the question, and for it to answer.
const TO_HEAR: Duration = Duration::from_secs(5);
const TO_ANSWER: Duration = Duration::from_secs(60);

/// Ask a running Python process what keeps its GPU memory. Exits 1 if it cannot answer
#[derive(clap::Args)]
pub struct Arguments {
    /// A traced process that has the gputrace package installed; `gputrace ps` lists the pids
    pid: u32,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

pub fn main(Arguments { pid, format }: Arguments) -> Result<u8> {
    let (key, directory) = (key_of(pid), run_of(pid)?);
    let mut watcher = Watcher::new(Some(&directory))?;
    let process = watcher.analysis.ledger.processes.latest((watcher.machine.domain, key));
    let process = process.map(|process| process.id).with_context(|| {
        format!("pid {pid} has no log in {}; ask from inside its container", directory.display())
    })?;
    let refuse = |cause: &str| {
        tell(&format!("gputrace: pid {pid} {cause}\n"));
        Ok(1)
    };
    let question = Suspects::of(&watcher.analysis, process, Occasion::Request);
    let (question, asked) = (serde_json::to_string(&question)? + "\n", Time::now());
    let Some(mut stream) = call(&directory, &watcher.machine.boot_id, pid)? else {
        return refuse(
            "does not listen. It has to be CPython 3.10 to 3.14, to have used the GPU, not to be \
             stopped, and not to have GPUTRACE_HOLDERS=0",
        );
    };
    stream.write_all(question.as_bytes()).context("the process did not take the question")?;
    loop {
        let is_alive = procfs::lives(key);
        watcher.look()?;
        let holders = &watcher.analysis.views.holders;
        let mut searches = holders.searches(process).iter();
        match searches.find(|it| it.time > asked && it.occasion == Occasion::Request) {
            Some(search) => {
                let why = Builder::new(&watcher.analysis, &[]).why(process, search);
                return format.print(&why, render::why::render).map(|()| 0);
            }
            None if holders.unsearchable(process).is_some_and(|time| time > asked) => {
                return refuse("cannot import the package; run `pip install gputrace` for it");
            }
            None if !is_alive => return refuse("ended before it had answered"),
            None if Time::now().since(asked) > TO_ANSWER => {
                return refuse("has not answered in a minute; native code may be keeping the GIL");
            }
            None => std::thread::sleep(POLL),
        }
    }
}

/// A process that records has its run's counters mapped.
fn run_of(pid: u32) -> Result<PathBuf> {
    ensure!(procfs::stat(pid).is_ok(), "there is no process with pid {pid}");
    let maps = std::fs::read(format!("/proc/{pid}/maps"))
        .with_context(|| format!("cannot look into pid {pid}; ask as the user who runs it"))?;
    let maps = String::from_utf8_lossy(&maps);
    let mut files = maps.lines().filter_map(|line| Some(Path::new(&line[line.find('/')?..])));
    let counters = files.find(|file| file.extension().is_some_and(|it| it == COUNTERS_EXTENSION));
    counters.and_then(Path::parent).map(Into::into).with_context(|| {
        format!(
            "pid {pid} is not traced, or has not used the GPU. Start the program with \
             `gputrace run`; `gputrace ps` lists the processes that hold memory"
        )
    })
}

/// Rings until the process connects. The run's other processes find no socket for their pids.
fn call(directory: &Path, boot_id: &str, pid: u32) -> Result<Option<UnixStream>> {
    let address = SocketAddr::from_abstract_name(why_socket_name(directory, pid)?)?;
    let listener = UnixListener::bind_addr(&address)
        .with_context(|| format!("another `gputrace why` is asking pid {pid}; try again"))?;
    listener.set_nonblocking(true)?;
    let (doorbell, began) = (Doorbell::open(directory, boot_id)?, Instant::now());
    while began.elapsed() < TO_HEAR {
        doorbell.ring()?;
        std::thread::sleep(POLL);
        if let Some((stream, _)) = listener.accept().ok().filter(|(it, _)| is_owners(it)) {
            stream.set_read_timeout(Some(TO_HEAR))?;
            stream.set_write_timeout(Some(TO_HEAR))?;
            BufReader::new(&stream).read_line(&mut String::new())?;
            return Ok(Some(stream));
        }
    }
    Ok(None)
}
