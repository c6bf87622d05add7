//! The collector's loop: take in what has happened, then answer whoever can be answered.

use std::collections::HashSet;
use std::io::{ErrorKind, Read, Write};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use gputrace_format::run_directory::LOG_EXTENSION;
use gputrace_format::{Domain, Observation, Record, Time, Writer, caps, procfs};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::ended_logs::EndedLogs;
use super::sampler::Sampler;
use super::{Request, own_log, socket};
use crate::analysis::Analysis;
use crate::compaction::Upkeep;
use crate::host::{Ends, Members, Relations};
use crate::ledger::ProcessId;
use crate::report::symbols::Symbols;
use crate::rules::survivors;
use crate::run::Logs;

const TICK: Duration = Duration::from_millis(50);
/// The tick, and the time between censuses, while somebody waits.
const QUICK_TICK: Duration = Duration::from_millis(10);
const CENSUS_PERIOD: Duration = Duration::from_millis(250);
const MAX_REQUEST: usize = 64 << 10;

pub struct Collector {
    pub directory: PathBuf,
    pub domain: Domain,
    pub analysis: Analysis,
    pub logs: Logs,
    /// Kept from one answer to the next, since PyTorch's symbol tables are slow to read.
    pub symbols: Rc<Symbols>,
    pub sampler: Sampler,
    pub members: Arc<Mutex<Members>>,
    pub has_had_owner: bool,
    /// Once a command has ended: when, and the processes that may yet outlive it by the wait.
    pub shutdown_wait: Option<(Time, Vec<ProcessId>)>,
    log: Arc<Writer>,
    pub ends: Ends,
    /// The names of the logs that it has recorded.
    named: HashSet<String>,
    ended_logs: EndedLogs,
    upkeep: Upkeep,
    last_census: Time,
    boundaries: u64,
    processes_met: usize,
}

struct Connection {
    stream: UnixStream,
    received: Vec<u8>,
    /// The request that is not answered yet, and when it came.
    pending: Option<(Request, Time)>,
}

pub fn serve(directory: &Path, listener: UnixListener) -> Result<()> {
    listener.set_nonblocking(true)?;
    let mut collector = Collector::new(directory)?;
    let mut connections: Vec<Connection> = Vec::new();
    let began = Time::now();
    loop {
        let is_awaited = connections.iter().any(|connection| connection.pending.is_some());
        let has_news =
            collector.sleep(&listener, &connections, if is_awaited { QUICK_TICK } else { TICK });
        while let Ok((stream, _)) = listener.accept() {
            if socket::is_owners(&stream) && stream.set_nonblocking(true).is_ok() {
                connections.push(Connection { stream, received: Vec::new(), pending: None });
            }
        }
        connections.retain_mut(|connection| connection.receive().is_some());
        if !has_news && connections.iter().all(|connection| connection.pending.is_none()) {
            continue;
        }
        collector.catch_up(if is_awaited { QUICK_TICK } else { CENSUS_PERIOD })?;
        let answers: Vec<_> = connections
            .iter()
            .map(|connection| {
                connection
                    .pending
                    .as_ref()
                    .and_then(|(request, asked)| collector.answer(request, *asked))
            })
            .collect();
        // Its starter may have been killed before it could join.
        let is_over = !collector.has_owners()
            && (collector.has_had_owner || Time::now().since(began).as_secs() > 60);
        if is_over {
            collector.finish()?;
        }
        let mut answers = answers.into_iter();
        connections.retain_mut(|connection| {
            answers.next().flatten().is_none_or(|answer| connection.send(&answer).is_ok())
        });
        if is_over {
            drop((listener, connections));
            return collector.linger();
        }
    }
}

impl Connection {
    /// `None` if it has closed, or sent something that is no request.
    fn receive(&mut self) -> Option<()> {
        let mut buffer = [0; 4096];
        match self.stream.read(&mut buffer) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => return Some(()),
            read => self.received.extend(&buffer[..read.ok().filter(|length| *length > 0)?]),
        }
        if self.received.ends_with(b"\n") {
            self.pending = Some((
                serde_json::from_slice(&std::mem::take(&mut self.received)).ok()?,
                Time::now(),
            ));
        }
        (self.received.len() < MAX_REQUEST).then_some(())
    }

    fn send(&mut self, answer: &serde_json::Value) -> std::io::Result<()> {
        self.pending = None;
        self.stream.set_nonblocking(false)?;
        self.stream.set_write_timeout(Some(Duration::from_secs(5)))?;
        self.stream.write_all(format!("{answer}\n").as_bytes())?;
        self.stream.set_nonblocking(true)
    }
}

impl Collector {
    fn new(directory: &Path) -> Result<Self> {
        let (start, log) = own_log::create(directory)?;
        let (domain, log) = (start.domain, Arc::new(log));
        let logs = Logs::new(directory).of_boot(&start.boot_id);
        let members = Arc::<Mutex<Members>>::default();
        let sampler =
            Sampler::start(log.clone(), Relations::new(directory.to_owned(), members.clone()));
        Ok(Self {
            directory: directory.to_owned(),
            domain,
            analysis: Analysis::default(),
            logs,
            sampler,
            members,
            has_had_owner: false,
            shutdown_wait: None,
            log,
            ends: Ends::new(domain),
            symbols: Rc::default(),
            named: HashSet::new(),
            upkeep: Upkeep::new(directory, &start.boot_id, caps::RUN.bytes()),
            ended_logs: EndedLogs::new(start.boot_id),
            last_census: Time(0),
            boundaries: 0,
            processes_met: 0,
        })
    }

    /// Whether it woke for a process's end or the tick, and not only for a connection.
    fn sleep(&self, listener: &UnixListener, connections: &[Connection], tick: Duration) -> bool {
        let streams =
            connections.iter().map(|connection| PollFd::new(&connection.stream, PollFlags::IN));
        let mut awaited: Vec<_> = streams
            .chain([PollFd::new(listener, PollFlags::IN)])
            .chain(self.ends.pollable())
            .collect();
        let woken =
            poll(&mut awaited, Some(&Timespec { tv_sec: 0, tv_nsec: tick.subsec_nanos().into() }));
        woken == Ok(0)
            || awaited[connections.len() + 1..].iter().any(|pidfd| !pidfd.revents().is_empty())
    }

    /// Brings the ledger up to now, with a census if the last is older than `census_age`.
    pub fn catch_up(&mut self, census_age: Duration) -> Result<()> {
        let began = Time::now();
        let starts_again = self.analysis.wake(&mut self.logs);
        if starts_again {
            (self.processes_met, self.symbols) = Default::default();
        }
        for ((domain, key), name) in self.logs.discover(&mut |event| self.analysis.apply(event))? {
            if name.ends_with(LOG_EXTENSION) && self.named.insert(name.clone()) {
                if domain == self.domain {
                    self.ended_logs.add((domain, key), name.clone());
                }
                self.record(&Record::Observation(Observation::Log(name)));
            }
            if domain == self.domain {
                self.ends.watch(key);
                let _ = self.members.lock().map(|mut members| members.traced.insert(key));
            }
        }
        let wants_census = began.since(self.last_census) >= census_age;
        self.last_census = if wants_census { began } else { self.last_census };
        self.ends.look(began, wants_census).iter().for_each(|record| self.record(record));
        let has_ended = |(domain, key)| domain == self.domain && self.ends.has_ended(key);
        self.logs.read_until(Time::now(), &mut |event| self.analysis.apply(event), |writer| {
            !writer.is_some_and(has_ended)
        });
        self.logs.rest();
        if let Some((_, awaited)) = self.shutdown_wait.as_mut().filter(|_| starts_again) {
            *awaited = survivors::unsettled(&self.analysis);
        }
        let ledger = &self.analysis.ledger;
        self.upkeep.tend(ledger, &self.log, Time::now(), || self.ends.ended());
        self.ends.watch_all(ledger.processes.new_relatives(&mut self.processes_met));
        self.ended_logs.catch_up(&self.directory, &self.ends, &self.logs);
        if std::mem::replace(&mut self.boundaries, ledger.scopes.boundaries())
            != ledger.scopes.boundaries()
        {
            self.sampler.soon();
        }
        Ok(())
    }

    pub fn record(&self, record: &Record) {
        self.log.append(Time::now(), record);
    }

    fn has_owners(&self) -> bool {
        self.members
            .lock()
            .is_ok_and(|members| members.owners.iter().any(|owner| procfs::lives(*owner)))
    }

    fn finish(&mut self) -> Result<()> {
        self.sampler.now();
        self.catch_up(Duration::ZERO)?;
        self.record(&Record::Observation(Observation::Finished));
        Ok(())
    }
}
