//! A real run's records, changed at random behind their checksums, through the ledger to every layout.

use std::fs::File;
use std::path::Path;

use fastrand::Rng;
use gputrace_format::run_directory::LOG_EXTENSION;
use gputrace_format::{Ending, Reader, Record, Time};

use crate::export::{self, Measure};
use crate::ledger::{Event, Ledger};
use crate::render::{self, ci};
use crate::report::Builder;
use crate::report::symbols::{Resolved, Symbols};
use crate::rules::Policies;

const RUN: &str = "../tests/frozen/1/run";

type Story = Vec<(Time, usize, Record)>;

fn story() -> Story {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join(RUN).read_dir().unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|ending| ending == LOG_EXTENSION));
    paths.sort();
    let mut story = Vec::new();
    for (log, path) in paths.iter().enumerate() {
        let mut reader = Reader::open(File::open(path).unwrap()).unwrap();
        let records = std::iter::from_fn(|| reader.read().ok());
        story.extend(records.map(|(time, record)| (time, log, record)));
    }
    story.sort_by_key(|(time, ..)| *time);
    story
}

/// Most records define stacks, and would draw most of the changes.
fn pick(story: &Story, chance: &mut Rng) -> usize {
    let is_dull = |at: &usize| matches!(story[*at].2, Record::Code { .. } | Record::Stack { .. });
    let tries = [(); 4].map(|()| chance.usize(..story.len()));
    tries.into_iter().find(|at| !is_dull(at)).unwrap_or(tries[0])
}

fn change(story: &mut Story, chance: &mut Rng) {
    const HUGE: [u8; 10] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1];
    let (at, other) = (pick(story, chance), pick(story, chance));
    let mut bytes = postcard::to_stdvec(&story[at].2).unwrap();
    let within = chance.usize(..bytes.len());
    match chance.u8(..12) {
        0 => drop(story.remove(at)),
        1 => story.insert(other, story[at].clone()),
        2 => story.swap(at, other),
        3 => story[at].1 = story[other].1,
        4 if chance.u8(..8) == 0 => story[at].0 = Time(chance.u64(..)),
        kind => {
            let number = bytes[within..].iter().take_while(|byte| **byte >= 0x80).count() + 1;
            match kind {
                ..7 => bytes[within] ^= 1 << chance.u8(..8),
                7 => drop(bytes.splice(within..bytes.len().min(within + number), [0])),
                _ => drop(bytes.splice(within..bytes.len().min(within + number), HUGE)),
            }
            if let Ok(record) = postcard::from_bytes(&bytes) {
                story[at].2 = record;
            }
        }
    }
}

#[test]
fn fuzzed_records_never_panic_and_always_give_a_report() {
    let rounds = if std::env::var("STRESS").is_ok_and(|size| size == "full") { 1500 } else { 60 };
    let whole = story();
    assert!(whole.len() > 100);
    for seed in 0..rounds {
        let (mut chance, mut story) = (Rng::with_seed(seed), whole.clone());
        (0..chance.usize(1..60)).for_each(|_| change(&mut story, &mut chance));
        let outcome = std::panic::catch_unwind(|| lay_out(story));
        assert!(outcome.is_ok_and(|laid_out| laid_out.is_ok()), "seed {seed}");
    }
}

fn lay_out(story: Story) -> anyhow::Result<()> {
    let (mut ledger, policies) = (Ledger::with_snapshots(), Policies::default());
    let logs = story.iter().map(|(_, log, _)| *log).max().unwrap_or(0);
    for (time, log, record) in story {
        ledger.apply(Event::Record(log.into(), time, record));
    }
    (0..=logs).for_each(|log| ledger.apply(Event::End(log.into(), Ending::Whole)));
    let mut builder = Builder::new(&ledger, &policies, &[]);
    builder.symbols = Symbols::new(Resolved::default());
    let mut report = builder.report(None);
    report.note_missing(Vec::new(), None);
    serde_json::to_string(&report)?;
    render::text::render(&report);
    render::html::render(&report)?;
    ci::markdown::render(&report);
    ci::junit::render(&report)?;
    ci::github::render(&report, |_| None);
    export::perfetto::render(&report);
    export::pprof::render(&report, Measure::default())?;
    export::parquet::tables(&report)?;
    // It rightly refuses a run that is left with no memory.
    let _ = export::pytorch::render(&builder, None);
    Ok(())
}
