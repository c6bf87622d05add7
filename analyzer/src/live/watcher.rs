//! Follows a run as a collector would, and writes nothing into it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use gputrace_format::{Card, CardSample, Observation, Record, Start, Time, procfs};

use crate::analysis::Analysis;
use crate::host::{Cards, Ends, Members, Relations, key_of};
use crate::run::{Event, LogId, Logs};

pub struct Watcher {
    /// `None` where there is no run, and only the cards are watched.
    pub directory: Option<PathBuf>,
    pub analysis: Analysis,
    pub cards: Result<Cards, String>,
    pub samples: Vec<(Card, CardSample)>,
    pub machine: Start,
    logs: Option<Logs>,
    ends: Ends,
    members: Arc<Mutex<Members>>,
    relations: Relations,
    processes_met: usize,
    /// The ledger knows this process as one that watches.
    is_in_ledger: bool,
}

impl Watcher {
    pub fn new(directory: Option<&Path>) -> Result<Self> {
        let machine = Start { key: key_of(procfs::own_pid()), ..procfs::describe_machine() };
        let directory = directory.map(std::path::absolute).transpose()?;
        let members = Arc::<Mutex<Members>>::default();
        let mut watcher = Self {
            analysis: Analysis::default(),
            processes_met: 0,
            is_in_ledger: false,
            cards: Cards::open(),
            samples: Vec::new(),
            logs: directory
                .as_deref()
                .map(|directory| Logs::new(directory).of_boot(&machine.boot_id)),
            ends: Ends::new(machine.domain),
            relations: Relations::new(directory.clone().unwrap_or_default(), members.clone()),
            members,
            directory,
            machine,
        };
        watcher.read()?;
        if let Some(directory) = &watcher.directory {
            watcher.analysis.reload_policies(directory)?;
        }
        watcher.look()?;
        Ok(watcher)
    }

    /// Brings the ledger and the samples up to now.
    pub fn look(&mut self) -> Result<()> {
        let began = Time::now();
        self.read()?;
        if !std::mem::replace(&mut self.is_in_ledger, true) {
            self.note(Record::Start(Box::new(self.machine.clone())));
            self.note(Record::Observation(Observation::CommandEnded(self.machine.key)));
        }
        self.ends.watch_all(self.analysis.ledger.processes.new_relatives(&mut self.processes_met));
        self.ends.look(began, true).into_iter().for_each(|record| self.note(record));
        let cards = self.cards.iter();
        self.samples = cards.flat_map(|cards| cards.sample(|pid| self.relations.of(pid))).collect();
        Ok(())
    }

    pub fn is_partly_elsewhere(&self) -> bool {
        self.logs.iter().flat_map(Logs::other_boots).next().is_some()
            || self
                .analysis
                .ledger
                .processes
                .values()
                .any(|process| process.start.domain != self.machine.domain)
    }

    fn read(&mut self) -> Result<()> {
        let Some(logs) = &mut self.logs else { return Ok(()) };
        let here = self.machine.domain;
        if self.analysis.wake(logs) {
            (self.processes_met, self.is_in_ledger, self.ends) = (0, false, Ends::new(here));
        }
        let writers = logs
            .discover(&mut |event| self.analysis.apply(event))?
            .into_iter()
            .map(|(writer, _)| writer);
        for (_, key) in writers.filter(|(domain, _)| *domain == here) {
            self.ends.watch(key);
            let _ = self.members.lock().map(|mut members| members.traced.insert(key));
        }
        let has_ended = |(domain, key)| domain == here && !procfs::lives(key);
        logs.read_until(Time::now(), &mut |event| self.analysis.apply(event), |writer| {
            !writer.is_some_and(has_ended)
        });
        logs.rest();
        Ok(())
    }

    fn note(&mut self, record: Record) {
        self.analysis.apply(Event::Records(LogId(usize::MAX), &[(Time::now(), record)]));
    }
}
