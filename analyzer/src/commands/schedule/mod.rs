//! `internal schedule` and `internal shard`: the scheduler, as the pytest plugin drives it.
//!
//! The plugin writes events and reads orders, each a line of JSON. Tests are known by their places
//! in the collection, and workers by their places among the N of `-n N`.

mod cards;
mod orders;
mod shard;

use std::io::BufRead;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use crossbeam_channel::{Receiver, RecvTimeoutError, unbounded};
use serde::Deserialize;
use serde_json::{Value, json};

use super::emit;
use crate::collector::client::Client;
use crate::collector::{Occupancy, Request};
use crate::schedule::{Plan, Scheduler, Suite, tuned};
use crate::units::parse_seconds;
use cards::Cards;
pub use shard::{ShardArguments, shard};

/// While a test waits for room, the cards are looked at this often.
const PERIOD: Duration = Duration::from_millis(50);
/// A worker that has not exited this long after its session counts as a tenant.
const EXIT_TIME: Duration = Duration::from_secs(30);

#[derive(clap::Args)]
pub struct Arguments {
    plan: PathBuf,
    directory: PathBuf,
    owner: u32,
    #[arg(long)]
    workers: usize,
    /// How long the last tests wait for a tenant to leave them room.
    #[arg(long, value_parser = parse_seconds)]
    patience: Duration,
}

#[derive(Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
enum Event {
    Collected {
        ids: Vec<String>,
        ties: Vec<Option<String>>,
    },
    Starting {
        worker: usize,
        pid: u32,
    },
    /// Each with its pid.
    Ready {
        workers: Vec<(usize, u32)>,
    },
    Done {
        worker: usize,
    },
    Gone {
        worker: usize,
        ran: usize,
    },
    Again {
        test: usize,
        was_starved: bool,
    },
}

struct Session<'a> {
    scheduler: Scheduler<'a>,
    cards: &'a Cards,
    pids: Vec<Option<u32>>,
    /// The workers whose sessions are over, and since when.
    exiting: Vec<(u32, Instant)>,
    /// Without it, the plan's figures stand for what the cards hold.
    collector: Option<Client>,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let Arguments { plan, directory, owner, workers, patience } = arguments;
    ensure!(workers > 0, "there must be a worker");
    let (plan, cards) = (Plan::read(&plan)?, Cards::visible()?);
    let collector = Client::join(&directory, owner, &[]).ok();
    let homes = Scheduler::homes(&cards.totals(), workers);
    let visible = Vec::from_iter(homes.iter().map(|home| cards.list_from(*home)));
    say(&json!({"header": cards.header(workers), "visible": visible}))?;
    let events = events();
    let Ok(first) = events.recv() else { return Ok(0) };
    let Event::Collected { ids, ties } = first? else { bail!("the tests must be named first") };
    let suite = Suite::new(&plan, &ids, &ties);
    let mut scheduler = tuned(&suite, &cards.totals(), workers);
    scheduler.patience = patience.as_secs_f64();
    let mut session = Session {
        scheduler,
        cards: &cards,
        pids: vec![None; workers],
        exiting: Vec::new(),
        collector,
    };
    let began = Instant::now();
    loop {
        let first = match session.scheduler.is_waiting() {
            true => events.recv_timeout(PERIOD),
            false => events.recv().map_err(RecvTimeoutError::from),
        };
        if matches!(first, Err(RecvTimeoutError::Disconnected)) {
            return Ok(0);
        }
        for event in first.into_iter().chain(events.try_iter()) {
            session.note(event?);
        }
        if session.scheduler.is_waiting() && session.observe().is_err() {
            session.collector = None;
        }
        for order in session.scheduler.decide(began.elapsed().as_secs_f64()) {
            say(&session.describe(order))?;
        }
    }
}

fn say(line: &Value) -> Result<()> {
    emit(format!("{line}\n"), None)
}

fn events() -> Receiver<Result<Event>> {
    let (sender, events) = unbounded();
    std::thread::spawn(move || {
        let parse = |line: String| serde_json::from_str(&line).context("an event cannot be read");
        std::io::stdin()
            .lock()
            .lines()
            .try_for_each(|line| sender.send(line.map_err(Into::into).and_then(parse)))
    });
    events
}

impl Session<'_> {
    fn note(&mut self, event: Event) {
        match event {
            Event::Collected { .. } => {}
            Event::Starting { worker, pid } => {
                self.pids[worker] = Some(pid);
                self.scheduler.starting(worker);
            }
            Event::Ready { workers } => {
                for (worker, pid) in workers {
                    self.pids[worker] = Some(pid);
                    self.scheduler.ready(worker);
                }
            }
            Event::Done { worker } => self.scheduler.done(worker),
            Event::Gone { worker, ran } => {
                self.exiting.extend(self.pids[worker].take().map(|pid| (pid, Instant::now())));
                self.scheduler.gone(worker, ran);
            }
            Event::Again { test, was_starved } => self.scheduler.again(test, was_starved),
        }
    }

    fn observe(&mut self) -> Result<()> {
        let Some(collector) = &mut self.collector else { return Ok(()) };
        let present =
            self.pids.iter().enumerate().filter_map(|(worker, pid)| Some((worker, (*pid)?)));
        let (workers, pids): (Vec<_>, Vec<_>) = present.unzip();
        self.exiting.retain(|(_, since)| since.elapsed() < EXIT_TIME);
        let exiting = self.exiting.iter().map(|(pid, _)| *pid).collect();
        let context = self.scheduler.suite.plan.worker.context();
        for found in
            collector.query::<Vec<Occupancy>>(&Request::Occupancy { pids, exiting, context })?
        {
            let Some(card) = self.cards.position(found.uuid) else { continue };
            self.scheduler.observe_card(card, found.others, found.leaving);
            for (worker, (held, has_context)) in workers.iter().zip(found.workers) {
                self.scheduler.observe_worker(*worker, card, held, has_context);
            }
        }
        Ok(())
    }
}
