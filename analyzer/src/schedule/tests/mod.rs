//! The scheduler on made-up suites, with no process.

mod cases;
mod machine;
mod properties;

use super::{Entry, PerCard, Plan, Scope, WorkerCosts};
use crate::units::Bytes;

const CARD: Bytes = Bytes(24 << 30);

fn gibibytes(sizes: &[f64]) -> PerCard {
    sizes.iter().map(|size| Bytes((size * 1024.0) as u64 * Bytes::MIB.0)).collect()
}

/// A test that allocates in pytest's own process.
fn test(seconds: f64, sizes: &[f64]) -> Entry {
    let contexts = (0..).zip(sizes).filter(|(_, size)| **size > 0.0).map(|(at, _)| at).collect();
    Entry { seconds, peak: gibibytes(sizes), contexts, ..Entry::default() }
}

fn fixture(scope: Scope, seconds: f64, size: f64) -> Entry {
    Entry { scope: Some(scope), kept: gibibytes(&[size]), ..test(seconds, &[size]) }
}

fn using(key: &str, mut test: Entry) -> Entry {
    test.fixtures.insert(key.to_owned());
    test
}

fn plan<S: ToString>(tests: impl IntoIterator<Item = (S, Entry)>) -> Plan {
    Plan {
        worker: WorkerCosts { seconds: 2.0, context_mib: 512, import: PerCard::default() },
        tests: tests.into_iter().map(|(id, entry)| (id.to_string(), entry)).collect(),
        ..Plan::default()
    }
}

/// `count` alike tests of one module.
fn many(name: &str, count: usize, test: &Entry) -> Vec<(String, Entry)> {
    (0..count).map(|number| (format!("{name}.py::test[{number:03}]"), test.clone())).collect()
}
