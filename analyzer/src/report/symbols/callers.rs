//! Which of the user's lines call which, over a whole run. That shows which lines are helpers.

use std::iter::successors;
use std::rc::Rc;

use foldhash::{HashMap, HashSet};

use crate::ledger::{FrameRef, IdMap, SiteId, Stacks};
use crate::report::Frame;

/// Functions that call each other in turn would lead outwards for ever.
const MAX_HELPERS: usize = 8;

/// A file, a function and a line's number.
pub type Line = Rc<(Option<String>, String, Option<u32>)>;

pub fn line_of(frame: &Frame) -> Line {
    Rc::new((frame.file.clone(), frame.function.clone(), frame.line))
}

#[derive(Default)]
pub(super) struct Callers {
    /// How many of the run's stacks have been read. A live run keeps adding to them.
    stacks_read: usize,
    sites_read: HashSet<SiteId>,
    /// The user's lines in each frame. A native frame has several where calls were inlined.
    lines: IdMap<FrameRef, Vec<Line>>,
    /// For each line, the lines that call it, and the sites that go that way.
    callers: HashMap<Line, HashMap<Line, Vec<SiteId>>>,
    /// The line that allocates, for each of those sites.
    innermost: HashMap<SiteId, Line>,
    /// The lines of each function that lead to an allocation.
    functions: HashMap<(Option<String>, String), HashSet<Option<u32>>>,
}

impl Callers {
    /// `users_lines` gives those of a frame's calls that are the user's own.
    pub fn catch_up(&mut self, stacks: &Stacks, users_lines: impl Fn(FrameRef) -> Vec<Line>) {
        for stack in stacks.values().skip(self.stacks_read) {
            self.stacks_read += 1;
            if self.sites_read.insert(stack.site) {
                let mut lines = Vec::new();
                for &id in stacks.frames.inside_runner(&stack.frames) {
                    lines.extend_from_slice(self.lines.or_insert_with(id, || users_lines(id)));
                }
                self.add(stack.site, once_each(lines, |line| (line.0.clone(), line.2)));
            }
        }
    }

    fn add(&mut self, site: SiteId, lines: Vec<Line>) {
        self.innermost.extend(lines.first().map(|line| (site, line.clone())));
        for pair in lines.windows(2) {
            let (file, function, number) = (*pair[0]).clone();
            self.functions.entry((file, function)).or_default().insert(number);
            let callers = self.callers.entry(pair[0].clone()).or_default();
            callers.entry(pair[1].clone()).or_default().push(site);
        }
    }

    /// Whether it is its function's only line that allocates, and several lines call it, directly
    /// or through more such functions. Such a line says less than its caller does. A line of a
    /// model's `forward` says more.
    pub fn is_shared(&self, frame: &Frame) -> bool {
        let callers = |line: &Line| {
            let function = self.functions.get(&(line.0.clone(), line.1.clone()))?;
            self.callers.get(line).filter(|_| function.len() == 1)
        };
        let outwards = successors(callers(&line_of(frame)), |known| callers(known.keys().next()?));
        outwards.take(MAX_HELPERS).any(|callers| callers.len() > 1)
    }

    /// The lines that call `line` in any wanted site that allocates at `first`.
    pub fn of(
        &self,
        first: &Frame,
        line: &Frame,
        is_wanted: impl Fn(SiteId) -> bool,
    ) -> impl Iterator<Item = Line> {
        let (first, callers) = (line_of(first), self.callers.get(&line_of(line)));
        let is_meant = move |site: &SiteId| is_wanted(*site) && self.innermost[site] == first;
        let callers = callers.into_iter().flatten();
        callers.filter(move |(_, sites)| sites.iter().any(&is_meant)).map(|(line, _)| line.clone())
    }
}

/// Keeps the outermost call on each line. Recursion repeats a line, and so does a comprehension.
pub fn once_each<T, K: Eq + std::hash::Hash>(mut calls: Vec<T>, line: impl Fn(&T) -> K) -> Vec<T> {
    let mut seen = HashSet::default();
    calls.reverse();
    calls.retain(|call| seen.insert(line(call)));
    calls.reverse();
    calls
}
