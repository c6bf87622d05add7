//! Which blocks a Python process should find the holders of. `python/gputrace/_enquiry.py` reads this.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashSet;
use serde::Serialize;

use super::growth::{self, Doubt};
use crate::analysis::Analysis;
use crate::ledger::{ProcessId, RawFrame};
use crate::run::Occasion;
use crate::units::Bytes;

const MAX_BLOCKS: usize = 20_000;

#[derive(Serialize)]
pub struct Suspects {
    occasion: Occasion,
    /// The process is dealing with an exception, or dying of one.
    is_failing: bool,
    /// Each block's address and size.
    tensors: Vec<(u64, Bytes)>,
    others: Vec<(u64, Bytes)>,
    /// The lines of notebooks' cells that stacks pass through, and whose source is not known yet.
    cells: BTreeMap<String, BTreeSet<u32>>,
}

impl Suspects {
    pub fn of(analysis: &Analysis, process: ProcessId, occasion: Occasion) -> Self {
        let (ledger, holders) = (&analysis.ledger, &analysis.views.holders);
        let is_dying = holders.shutdown(process).is_some_and(|it| it.exception.is_some());
        let owner = ledger.owner_now(process).map(|it| ledger.scopes.runner_of_span(it.span));
        let is_in_test = owner.is_some_and(|runner| runner.is_pytest && runner.test().is_some());
        let wants_all = match occasion {
            Occasion::Request => true,
            Occasion::Refusal => !is_in_test,
            Occasion::Exit => is_dying && holders.has_unsearched_failure(process),
        };
        let growing = match occasion {
            Occasion::Refusal => growth::rising_stacks(analysis, process),
            _ => growth::of_process(analysis, process)
                .into_iter()
                .filter(|it| it.doubt != Some(Doubt::Released) && it.test.is_none())
                .flat_map(|it| it.parts)
                .map(|part| part.stack)
                .collect::<HashSet<_>>(),
        };
        let own = ledger.blocks.made_by(process).filter(|info| info.is_in_use());
        let mut blocks: Vec<_> =
            own.filter(|it| wants_all || growing.contains(&it.stack)).collect();
        blocks.sort_by_key(|info| Reverse(info.bytes));
        blocks.truncate(MAX_BLOCKS);
        let listed = |are_tensors: bool| {
            let wanted = blocks.iter().filter(|info| info.torch.allocated == are_tensors);
            wanted.map(|info| (info.address, info.bytes)).collect()
        };
        Self {
            occasion,
            is_failing: occasion == Occasion::Refusal || is_dying,
            tensors: listed(true),
            others: listed(false),
            cells: unnamed_cells(analysis, process),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.tensors.is_empty() && self.others.is_empty() && self.cells.is_empty()
    }
}

fn unnamed_cells(analysis: &Analysis, process: ProcessId) -> BTreeMap<String, BTreeSet<u32>> {
    let (stacks, views) = (&analysis.ledger.stacks, &analysis.views);
    let made = views.growth.of(process).into_iter().flat_map(|it| it.by_stack.keys());
    let failed = views.calls.of(process).failures.values().map(|calls| calls.stack);
    let mut cells = BTreeMap::<_, BTreeSet<_>>::new();
    for frame in made.map(|key| key.0).chain(failed).flat_map(|stack| stacks.frames_of(stack)) {
        if let RawFrame::Python { file, line: line @ 1.., .. } = frame
            && (file.starts_with("<ipython-input-") || file.contains("/ipykernel_"))
            && !file.ends_with("launcher.py")
            && stacks.cell(file).is_none_or(|cell| !cell.lines.contains_key(line))
        {
            cells.entry(file.to_string()).or_default().insert(*line);
        }
    }
    cells
}
