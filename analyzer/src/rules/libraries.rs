//! Memory that a library keeps for itself: pools, workspaces, communicators and contexts. In an abandoned process
//! it is all leaked.

use super::{Case, GROWING, Item, Reason, accused};
use crate::ledger::{BlockInfo, BlockKind, Ledger, Leftover, Library};

/// A parallel model makes a communicator for each of several groups, each in the test that first uses
/// it. So from different lines it takes this many tests to make a pile.
const PILE_FROM_ANY_LINES: usize = 8;

/// The name of the pool whose inside is not visible, if the block is a part of one.
pub fn opaque_pool<'a>(ledger: &'a Ledger, info: &BlockInfo) -> Option<&'a str> {
    ledger.stacks.opaque_pool_at(info.stack).or(info.is_segment().then_some("PyTorch"))
}

pub(super) fn apply<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    let with_memory = items.iter().filter(|item| item.leftover.info.kind != BlockKind::Context);
    let with_memory: foldhash::HashSet<_> =
        with_memory.map(|item| item.leftover.info.process).collect();
    for item in items.iter_mut().filter(|item| item.reason == Some(Reason::UntilExit)) {
        item.reason = excuse(case, item).filter(|reason| !reason.fails()).or(item.reason);
    }
    for item in accused(items) {
        let (info, is_abandoned) = (&item.leftover.info, case.is_abandoned(item.leftover));
        let is_pile = is_abandoned
            && item.leftover.standing.spans >= GROWING
            && !with_memory.contains(&info.process);
        item.reason = match info.kind {
            BlockKind::Context => is_pile.then_some(Reason::ContextPile),
            _ if is_abandoned => item.reason,
            _ => excuse(case, item).or(item.reason),
        };
    }
}

fn excuse(case: &Case, item: &Item) -> Option<Reason> {
    let info = &item.leftover.info;
    let stack = &case.ledger.stacks[info.stack];
    match stack.library {
        _ if info.kind == BlockKind::Cache => Some(Reason::Cache),
        _ if opaque_pool(case.ledger, info).is_some() => Some(Reason::OpaquePool),
        // PyTorch keeps a workspace for each of a bounded number of streams, a dropout state for each
        // card, and a bounded number of plans.
        _ if stack.state_for.is_some() => stack.state_for.map(Reason::Workspace),
        Some(Library::Workspace(_) | Library::Communicator(_)) if piles_up(case, item.leftover) => {
            Some(Reason::Growing)
        }
        Some(Library::Workspace(name)) => Some(Reason::Workspace(name)),
        Some(Library::Communicator(name)) => Some(Reason::Communicator(name)),
        _ => None,
    }
}

fn piles_up(case: &Case, leftover: &Leftover) -> bool {
    let stack_of = |leftover: &Leftover| &case.ledger.stacks[leftover.info.stack];
    // Each kind of collective connects buffers of its own to one communicator, through other frames.
    let native =
        |leftover: &Leftover| case.ledger.stacks.frames.inside_python(&stack_of(leftover).frames);
    let is_communicator = matches!(stack_of(leftover).library, Some(Library::Communicator(_)));
    let is_again = |old: &Leftover| !is_communicator || native(old) == native(leftover);
    let place = case.place_of(leftover);
    case.is_habit(leftover, GROWING, |_, old| case.place_of(old) == place && is_again(old))
        || (is_communicator && case.is_habit(leftover, PILE_FROM_ANY_LINES, |_, old| is_again(old)))
}
