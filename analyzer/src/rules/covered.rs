//! Whether `min-leak`, a marker or the baseline covers all that a test holds, before it has ended.
//!
//! The gate asks, so that it can skip the collection of Python's whole heap. No verdict rests on the
//! answer, and any doubt gives `false`.

use std::collections::BTreeMap;

use super::baseline::{leak_key, owner_of};
use crate::ledger::{BlockInfo, BlockKind, Fate, Ledger, Library, Runner, SpanId};
use crate::settings::{Baseline, Listed, Settings};
use crate::units::Bytes;

pub fn is_covered(ledger: &Ledger, settings: &Settings, runner: &Runner) -> bool {
    let [test] = runner.open[..] else { return false };
    let in_use = |span| {
        ledger
            .scopes
            .blocks_in(&ledger.blocks, span)
            .map(|(_, info)| info)
            .filter(|info| info.in_use_on().is_some())
    };
    let is_foreign =
        |info: &BlockInfo| ledger.processes[info.process].identity() != runner.identity;
    if in_use(test).any(is_foreign) || runner.closing.iter().any(|span| in_use(*span).count() > 0) {
        return false;
    }
    let blocks: Vec<_> = in_use(test).collect();
    ledger.scopes[test].allowed.is_some_and(|allowed| total(&blocks) <= allowed)
        || is_small(ledger, settings.min_leak, test, &blocks)
        || is_baselined(ledger, &settings.baseline, test, &blocks)
}

/// Garbage that is left in this way adds to its place's total. So the test that would bring the
/// total to `min-leak` is not covered, and its collection frees all of that garbage.
fn is_small(ledger: &Ledger, min_leak: Bytes, test: SpanId, blocks: &[&BlockInfo]) -> bool {
    let (own, runner) = (total(blocks), ledger.scopes[test].runner);
    blocks.iter().all(|info| {
        // A library's state can pile up at any size.
        let library = &ledger.stacks[info.stack].library;
        info.kind == BlockKind::Tensor
            && !matches!(library, Some(Library::Workspace(_) | Library::Communicator(_)))
            && own + ledger.scopes.held_at(runner, ledger.stacks.place_name(info.stack)) < min_leak
    })
}

fn total(blocks: &[&BlockInfo]) -> Bytes {
    blocks.iter().map(|info| info.bytes).sum()
}

fn is_baselined(ledger: &Ledger, baseline: &Baseline, test: SpanId, blocks: &[&BlockInfo]) -> bool {
    if baseline.leaks().is_empty() {
        return false;
    }
    let listed_for = |info: &BlockInfo| {
        let caller = ledger.stacks[info.stack].approach.caller.as_deref();
        baseline.at(ledger.stacks.place_name(info.stack), caller)
    };
    let span = &ledger.scopes[test];
    let mut by_place = BTreeMap::<_, (&Listed, Vec<_>)>::new();
    let mut by_key = BTreeMap::<_, Bytes>::new();
    for &info in blocks {
        match listed_for(info) {
            Some(listed) => {
                by_place.entry(&listed.place).or_insert((listed, Vec::new())).1.push(info)
            }
            None => *by_key.entry(leak_key(ledger, span, info.stack)).or_default() += info.bytes,
        }
    }
    let fits_place = |(listed, own): (&Listed, Vec<&BlockInfo>)| {
        let name = ledger.stacks.place_name(own[0].stack);
        let earlier =
            ledger.scopes.spans().map(|(_, span)| span).filter(|other| other.runner == span.runner);
        // What earlier spans still hold there uses up the place's allowance, unless it is unlike it.
        let there = earlier.flat_map(|other| {
            other.leftovers.iter().filter(move |old| {
                matches!(old.fate, Fate::Held)
                    && ledger.stacks.place_name(old.info.stack) == name
                    && listed_for(&old.info).is_some_and(|its| its.place == listed.place)
                    && (listed.sizes.contains(&old.info.bytes)
                        || listed.owners.contains_key(&owner_of(other)))
            })
        });
        listed.owners.get(&owner_of(span)).is_some_and(|entry| total(&own) <= *entry)
            && total(&own) + there.map(|old| old.info.bytes).sum() <= listed.bytes
    };
    by_place.into_values().all(fits_place)
        && by_key.iter().all(|(key, sum)| baseline.allowance(key).is_some_and(|most| *sum <= most))
}
