//! The spans that a program opens itself, as a server may for each request. One is kept if it is the
//! first of its name, is still open, or made something that is still held.

use foldhash::HashSet;

use super::candidates::{Candidates, Number};

/// Names may be made up for each request.
const MAX_NAMES: usize = 64;

/// One log's.
#[derive(Default)]
pub struct Spans {
    /// The beginnings of those that are open, the innermost last, and whether each is its name's first.
    open: Vec<(Number, bool)>,
    names: HashSet<String>,
}

impl Spans {
    pub fn innermost(&self) -> Option<Number> {
        self.open.last().map(|(number, _)| *number)
    }

    /// Says whether it is the first of its name.
    pub fn begin(&mut self, kept: &mut Candidates, name: String, number: Number) -> bool {
        let is_first = self.names.len() < MAX_NAMES && self.names.insert(name);
        kept.open(number);
        self.innermost().inspect(|outer| kept.need(number, *outer));
        self.open.push((number, is_first));
        is_first
    }

    /// Says whether it was the first of its name.
    pub fn end(&mut self, kept: &mut Candidates, number: Number) -> bool {
        let Some((begun, is_first)) = self.open.pop() else { return false };
        kept.need(begun, number);
        if !is_first {
            kept.end(begun, begun);
        }
        is_first
    }
}
