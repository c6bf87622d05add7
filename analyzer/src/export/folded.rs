//! Folded stacks: a line for each, with its frames from the outermost in, and then its bytes.

use std::collections::BTreeMap;

use super::samples::{Measure, samples};
use crate::report::Report;
use crate::report::place;
use crate::text::plain;
use crate::units::Bytes;

pub fn render(report: &Report, measure: Measure) -> String {
    let mut stacks = BTreeMap::<String, Bytes>::new();
    for sample in samples(report, measure) {
        let mut names: Vec<_> = sample.labels.into_iter().map(|(_, text)| text).collect();
        names.extend(sample.origin.frames().rev().map(place));
        // Readers take a last name that ends in a number for a second count.
        names.extend(sample.origin.stack.is_empty().then(|| "[no stack]".to_owned()));
        // The format has no escape for its separator.
        let names: Vec<_> = names.iter().map(|name| plain(name).replace(';', ",")).collect();
        *stacks.entry(names.join(";")).or_default() += sample.bytes;
    }
    stacks.iter().map(|(stack, bytes)| format!("{stack} {}\n", bytes.0)).collect()
}
