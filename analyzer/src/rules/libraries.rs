//! Memory that a library keeps for itself: pools, workspaces and contexts. In an abandoned process
//! it is all leaked.

use super::{Case, GROWING, Item, Reason, accused};
use crate::ledger::{Facts, Ledger, Library, Nature, StackRef};

/// The name of the pool whose inside is not visible, if the block is a part of one.
pub fn opaque_pool<'a>(ledger: &'a Ledger, facts: &Facts) -> Option<&'a str> {
    pool_at(ledger, facts.stack).or(facts.is_segment().then_some("PyTorch"))
}

/// The same for a stack, leaving PyTorch aside.
pub fn pool_at(ledger: &Ledger, stack: StackRef) -> Option<&str> {
    let stack = &ledger.stacks.all[stack];
    let declared = ledger
        .declared_pools
        .iter()
        .find(|pool| ledger.stacks.paths(&stack.frames).any(|path| path.contains(&pool.path)));
    match stack.library {
        _ if declared.is_some() => declared.map(|pool| &*pool.name),
        Some(Library::OpaquePool(name)) => Some(name),
        _ => None,
    }
}

pub(super) fn apply(case: &Case, items: &mut [Item]) {
    let with_memory = items.iter().filter(|item| item.leftover.facts.nature != Nature::Context);
    let with_memory: foldhash::HashSet<_> =
        with_memory.map(|item| item.leftover.facts.process).collect();
    for item in items.iter_mut().filter(|item| item.reason == Some(Reason::UntilExit)) {
        item.reason = excuse(case, item).filter(|reason| !reason.fails()).or(item.reason);
    }
    for item in accused(items) {
        let (facts, is_abandoned) = (&item.leftover.facts, case.is_abandoned(item.leftover));
        let is_pile = is_abandoned
            && item.leftover.streak >= GROWING
            && !with_memory.contains(&facts.process);
        item.reason = match facts.nature {
            Nature::Context => is_pile.then_some(Reason::ContextPile),
            _ if is_abandoned => item.reason,
            _ => excuse(case, item).or(item.reason),
        };
    }
}

fn excuse(case: &Case, item: &Item) -> Option<Reason> {
    let facts = &item.leftover.facts;
    let stack = &case.ledger.stacks.all[facts.stack];
    match stack.library {
        _ if facts.nature == Nature::Cache => Some(Reason::Cache),
        _ if opaque_pool(case.ledger, facts).is_some() => Some(Reason::OpaquePool),
        // PyTorch keeps one for each of a bounded number of streams.
        _ if stack.is_torch_workspace => Some(Reason::Workspace("cuBLAS")),
        Some(Library::Workspace(_)) if item.leftover.streak >= GROWING => Some(Reason::Growing),
        Some(Library::Workspace(name)) => Some(Reason::Workspace(name)),
        _ => None,
    }
}
