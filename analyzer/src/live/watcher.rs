//! Follows a run as a collector would, and writes nothing into it.

use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use gputrace_format::{Card, CardSample, Observation, Record, Start, Time, procfs};

use super::cards::Cards;
use crate::collector::{Ends, Members, Relations};
use crate::handle::key_of;
use crate::ledger::{Event, Ledger, LogId};
use crate::rules::Policies;
use crate::run::{Logs, load_policies};

pub struct Watcher {
    /// `None` where there is no run, and only the cards are watched.
    pub directory: Option<PathBuf>,
    pub ledger: Ledger,
    pub policies: Policies,
    pub cards: Result<Cards, String>,
    pub samples: Vec<(Card, CardSample)>,
    pub machine: Start,
    logs: Option<Logs>,
    ends: Ends,
    members: Arc<Mutex<Members>>,
    relations: Relations,
}

impl Watcher {
    pub fn new(directory: Option<&Path>) -> Result<Self> {
        let machine = Start { key: key_of(procfs::own_pid()), ..procfs::describe_machine() };
        let directory = directory.map(std::path::absolute).transpose()?;
        let members = Arc::<Mutex<Members>>::default();
        let mut watcher = Self {
            ledger: Ledger::default(),
            policies: Policies::default(),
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
            watcher.policies = load_policies(directory, &watcher.ledger)?;
        }
        watcher.note(Record::Start(Box::new(watcher.machine.clone())));
        watcher.note(Record::Observation(Observation::CommandEnded(watcher.machine.key)));
        watcher.look()?;
        Ok(watcher)
    }

    /// Brings the ledger and the samples up to now.
    pub fn look(&mut self) -> Result<()> {
        let began = Time::now();
        self.read()?;
        self.ends.watch_kin(&self.ledger);
        self.ends.look(began, true).into_iter().for_each(|record| self.note(record));
        let cards = self.cards.iter();
        self.samples = cards.flat_map(|cards| cards.sample(|pid| self.relations.of(pid))).collect();
        Ok(())
    }

    pub fn is_partly_elsewhere(&self) -> bool {
        self.logs.iter().flat_map(Logs::other_boots).next().is_some()
            || self
                .ledger
                .processes
                .values()
                .any(|process| process.start.domain != self.machine.domain)
    }

    fn read(&mut self) -> Result<()> {
        let Some(logs) = &mut self.logs else { return Ok(()) };
        let here = self.machine.domain;
        let writers = logs.discover(&mut self.ledger)?.into_iter().map(|(writer, _)| writer);
        for (_, key) in writers.filter(|(domain, _)| *domain == here) {
            self.ends.watch(key);
            let _ = self.members.lock().map(|mut members| members.traced.insert(key));
        }
        let has_ended = |(domain, key)| domain == here && !procfs::lives(key);
        logs.read_until(Time::now(), &mut self.ledger, |writer| !writer.is_some_and(has_ended));
        Ok(())
    }

    fn note(&mut self, record: Record) {
        self.ledger.apply(Event::Record(LogId::from(usize::MAX), Time::now(), record));
    }
}
