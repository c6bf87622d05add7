//! A real run's records, changed at random behind their checksums, through the ledger to every layout.

use std::fs::File;
use std::path::Path;
use std::sync::LazyLock;

use gputrace_format::run_directory::LOG_EXTENSION;
use gputrace_format::{Ending, Reader, Record, Routine, Time};
use proptest::prelude::*;
use proptest::sample::Index;

use crate::analysis::Analysis;
use crate::export::{self, Measure};
use crate::render::{self, ci};
use crate::report::symbols::{Resolved, Symbols};
use crate::report::{Builder, snapshot};
use crate::run::{Event, LogId};
use crate::scenario::seeded;
use crate::views::Extra;

const RUN: &str = "../tests/frozen/1/run";

type Story = Vec<(Time, usize, Record)>;

static WHOLE: LazyLock<Story> = LazyLock::new(story);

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

/// What to do to one record: with which other record, at which of its bytes, and to which bit.
type Damage = (u8, [Index; 3], u8, u64);

fn damage(story: &mut Story, (kind, [at, other, within], bit, time): Damage) {
    const HUGE: [u8; 10] = [0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 1];
    // Most records define stacks, and would draw most of the damage.
    let is_dull = |at: &usize| matches!(story[*at].2, Record::Code { .. } | Record::Stack { .. });
    let chosen: Vec<_> = (0..story.len()).filter(|at| at % 8 == 0 || !is_dull(at)).collect();
    let (at, other) = (*at.get(&chosen), *other.get(&chosen));
    let mut bytes = postcard::to_stdvec(&story[at].2).unwrap();
    let within = within.index(bytes.len());
    match kind {
        0 => drop(story.remove(at)),
        1 => story.insert(other, story[at].clone()),
        2 => story.swap(at, other),
        3 => story[at].1 = story[other].1,
        4 if bit == 0 => story[at].0 = Time(time),
        kind => {
            let number = bytes[within..].iter().take_while(|byte| **byte >= 0x80).count() + 1;
            match kind {
                ..7 => bytes[within] ^= 1 << bit,
                7 => drop(bytes.splice(within..bytes.len().min(within + number), [0])),
                _ => drop(bytes.splice(within..bytes.len().min(within + number), HUGE)),
            }
            if let Ok(record) = postcard::from_bytes(&bytes) {
                story[at].2 = record;
            }
        }
    }
}

fn rounds() -> u32 {
    if std::env::var("STRESS").is_ok_and(|size| size == "full") { 1500 } else { 60 }
}

proptest! {
    #![proptest_config(seeded(rounds()))]

    #[test]
    fn fuzzed_records_never_panic_and_always_give_a_report(
        damages in prop::collection::vec((0..12u8, any::<[Index; 3]>(), 0..8u8, any::<u64>()), 1..60),
    ) {
        let mut story = WHOLE.clone();
        prop_assert!(story.len() > 100);
        damages.into_iter().for_each(|each| damage(&mut story, each));
        lay_out(story).unwrap();
    }
}

proptest! {
    #![proptest_config(seeded(rounds() / 4))]

    #[test]
    fn routine_records_count_as_the_whole_ones_that_they_stand_for(
        damages in prop::collection::vec((0..12u8, any::<[Index; 3]>(), 0..8u8, any::<u64>()), 0..60),
    ) {
        let mut story = WHOLE.clone();
        damages.into_iter().for_each(|each| damage(&mut story, each));
        let (mut whole, mut short, mut shortened) = (Analysis::default(), Analysis::default(), 0);
        for (time, log, record) in story {
            let (log, timed) = (LogId(log), [(time, record)]);
            whole.apply(Event::Records(log, &timed));
            if let Record::Memory(memory) = &timed[0].1 && let Some(routine) = Routine::of(memory) {
                short.apply(Event::Routine(log, &[(time, routine)]));
                shortened += 1;
            } else {
                short.apply(Event::Records(log, &timed));
            }
        }
        prop_assert!(shortened > 20);
        let [whole, short] = [whole, short].map(|analysis| {
            let mut builder = Builder::new(&analysis, &[]);
            builder.symbols = Symbols::new(Resolved::default()).into();
            serde_json::to_string(&builder.report(None)).unwrap()
        });
        prop_assert!(whole == short);
    }
}

fn lay_out(story: Story) -> anyhow::Result<()> {
    let mut analysis = Analysis::with(Extra::Timeline);
    analysis.views.snapshots = Some(Default::default());
    let logs = story.iter().map(|(_, log, _)| *log).max().unwrap_or(0);
    for (time, log, record) in story {
        analysis.apply(Event::Records(LogId(log), &[(time, record)]));
    }
    (0..=logs).for_each(|log| analysis.apply(Event::End(LogId(log), Ending::Whole)));
    let mut builder = Builder::new(&analysis, &[]);
    builder.symbols = Symbols::new(Resolved::default()).into();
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
    let _ = snapshot::of(&builder, None, export::pytorch::render);
    Ok(())
}
