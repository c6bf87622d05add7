//! The lines from which a test runner has started other programs. Unlike a forked child, such a
//! program has none of those lines in its own stacks.

use foldhash::HashMap;
use gputrace_format::Time;

use crate::ledger::{Ledger, Notice, Process, StackRef, View};
use crate::run::Identity;

/// By the parent and its child's pid, which the kernel may give out again.
#[derive(Default)]
pub struct Launches(HashMap<(Identity, u32), Vec<(Time, StackRef)>>);

impl Launches {
    /// When and where the process was started, or else the nearest such ancestor.
    pub fn of(&self, process: &Process) -> Option<(Time, StackRef)> {
        let start = &process.start;
        let parents = start.ancestors.iter().map(|ancestor| ancestor.key);
        let children = [start.key].into_iter().chain(parents.clone());
        let mut pairs = parents.zip(children);
        let launches =
            pairs.find_map(|(by, child)| self.0.get(&((start.domain, by), child.pid)))?;
        launches.iter().min_by_key(|(at, _)| at.0.abs_diff(start.born.0)).copied()
    }
}

impl View for Launches {
    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        if let Notice::Launch { process, child, stack } = *notice {
            let key = (ledger.processes[process].identity(), child);
            self.0.entry(key).or_default().push((ledger.now, stack));
        }
    }
}
