//! The tests as the page's script takes them. Most have the same figures, so those are stored once.

use serde::Serialize;

use super::stacks::Interned;
use crate::report::timeline::{IntervalKind, Run};
use crate::report::{CardUse, Test, TorchUse};
use crate::text::plain;
use crate::units::Bytes;

/// One GPU at one moment, in the order of `FIGURES` in `script/tests.js`.
type Row = [Option<u64>; 7];
pub type Figures = Interned<Row, Row>;

#[derive(Serialize)]
pub struct PageTest {
    /// It has the test's name and times.
    interval: usize,
    #[serde(skip_serializing_if = "Option::is_none")]
    within: Option<String>,
    peak_bytes: Bytes,
    leaked_bytes: Bytes,
    /// Those two figures on each of the run's GPUs, if it has several.
    shares: Vec<[Bytes; 2]>,
    /// For each of the run's GPUs, its rows before, at the peak and after.
    devices: Vec<[usize; 3]>,
}

/// A run's tests are some of its intervals, in the same order.
pub fn of<'a>(
    tests: impl Iterator<Item = &'a Test>,
    run: &Run,
    figures: &mut Figures,
) -> Vec<PageTest> {
    let mut intervals = run.intervals.iter().enumerate();
    let tests = tests.filter_map(|test| {
        let (interval, _) = intervals.find(|(_, interval)| {
            interval.kind != IntervalKind::Fixture
                && (interval.pid, interval.attempt, &interval.name)
                    == (test.pid, test.attempt, &test.id)
        })?;
        let devices = test.devices.iter().map(|on| {
            [
                row(on.before_bytes, on.pytorch_before, on.card_before),
                row(on.peak_bytes, on.pytorch_peak, on.card_peak),
                row(on.after_bytes, on.pytorch_after, on.card_after),
            ]
            .map(|row| figures.index(row, |row| *row))
        });
        Some(PageTest {
            interval,
            within: test.within.as_deref().map(plain),
            peak_bytes: test.peak_bytes,
            leaked_bytes: test.leaked_bytes,
            shares: (run.shares[interval].iter())
                .map(|share| [share.peak_bytes, share.leaked_bytes])
                .collect(),
            devices: devices.collect(),
        })
    });
    tests.collect()
}

fn row(traced: Bytes, torch: Option<TorchUse>, card: Option<CardUse>) -> Row {
    let row = [
        Some(traced),
        torch.map(|torch| torch.allocated_bytes),
        torch.map(|torch| torch.reserved_bytes),
        torch.map(|torch| torch.free_in_cache_bytes),
        card.map(|card| card.used_bytes),
        card.map(|card| card.free_bytes),
        card.map(|card| card.total_bytes),
    ];
    row.map(|bytes| bytes.map(|bytes| bytes.0))
}
