//! `FILE` or `FILE:FUNCTION`, with wildcards: the frames that a row of a table is about.

use wildmatch::WildMatch;

use crate::ledger::{FrameRef, IdMap, RawFrame, StackRef, Stacks};

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Pattern {
    file: WildMatch,
    function: Option<WildMatch>,
}

impl Pattern {
    pub fn new(text: &str) -> Self {
        // Titles have two colons in a row.
        let (file, function) = match text.rsplit_once(':') {
            Some((file, function)) if !file.ends_with(':') => (file, Some(function)),
            _ => (text, None),
        };
        Self { file: WildMatch::new(file), function: function.map(WildMatch::new) }
    }

    fn is_title(&self, title: &str) -> bool {
        self.function.is_none() && self.file.matches(title)
    }

    /// FILE is the whole path, or any tail of it that starts at a folder or at the file's name.
    fn matches(&self, stacks: &Stacks, frame: &RawFrame) -> bool {
        let (path, function) = match frame {
            RawFrame::Python { file, function, .. } => (&**file, &**function),
            RawFrame::Native { module, .. } => (stacks.modules[*module].path.as_str(), ""),
            _ => return false,
        };
        let mut tails = path.match_indices('/').map(|(at, _)| &path[at + 1..]);
        self.function.as_ref().is_none_or(|wanted| wanted.matches(function))
            && (self.file.matches(path) || tails.any(|tail| self.file.matches(tail)))
    }
}

/// Patterns in order, each with its meaning. An engine has thousands of deep stacks, made of few
/// distinct frames, so each frame is compared with the patterns only once.
pub(super) struct Rows<T> {
    rows: Vec<(Pattern, T)>,
    first_matches: IdMap<FrameRef, Option<usize>>,
}

impl<T> FromIterator<(Pattern, T)> for Rows<T> {
    fn from_iter<I: IntoIterator<Item = (Pattern, T)>>(rows: I) -> Self {
        Self { rows: rows.into_iter().collect(), first_matches: IdMap::default() }
    }
}

impl<T: Copy> Rows<T> {
    /// The first row that matches any frame decides.
    pub fn at(&mut self, stacks: &Stacks, stack: StackRef) -> Option<T> {
        let matches = stacks[stack].frames.iter().filter_map(|&id| {
            let frame = &stacks.frames[id];
            let find = || self.rows.iter().position(|(pattern, _)| pattern.matches(stacks, frame));
            *self.first_matches.or_insert_with(id, find)
        });
        Some(self.rows[matches.min()?].1)
    }

    pub fn titled(&self, title: &str) -> Option<T> {
        self.rows.iter().find(|(pattern, _)| pattern.is_title(title)).map(|(_, meaning)| *meaning)
    }
}
