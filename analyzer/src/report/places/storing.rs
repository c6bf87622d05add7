//! The line that stores memory into its holder. That is the line to mend, and it is often on no
//! stack: `history.append(loss)` allocates nothing.

use foldhash::HashSet;
use regex::Regex;

use crate::report::holder::Keeper;
use crate::report::{Builder, Frame};
use crate::rules::holder::cached_function;

/// An expression with one of these most likely gives a number or a copy on the CPU.
const COPIES: [&str; 10] = [
    ".item(", ".cpu(", ".numpy(", ".tolist(", ".numel(", ".size(", ".shape", "len(", "float(",
    "int(",
];

impl Builder<'_> {
    /// `lines` are the user's on the leak's stack. None of them stores it.
    pub(super) fn leak_stored_at(&self, keeper: &Keeper, lines: &[Frame]) -> Option<Frame> {
        self.store_after(keeper, &keeper.stores()?, lines)
    }

    /// Whatever has a growing container was stored only once, so only the container counts.
    pub(super) fn growth_stored_at(&self, keeper: &Keeper, lines: &[Frame]) -> Option<Frame> {
        let stores =
            keeper.stores_last().filter(|_| cached_function(&keeper.expression).is_none())?;
        let is_store = |line: &&Frame| line.source.iter().any(|it| stores.is_match(it));
        lines.iter().find(is_store).cloned().or_else(|| self.store_after(keeper, &stores, lines))
    }

    fn store_after(&self, keeper: &Keeper, stores: &Regex, lines: &[Frame]) -> Option<Frame> {
        let find = |source: &[String]| first_store(source, stores);
        lines.iter().find_map(|line| self.symbols.later_line(line, keeper.name(), &find))
    }
}

fn names(code: &str) -> impl Iterator<Item = &str> {
    code.split(|it: char| !it.is_alphanumeric() && it != '_').filter(|name| !name.is_empty())
}

/// Follows what the first line assigns through the rest of its function, to a line that stores it.
fn first_store(source: &[String], stores: &Regex) -> Option<usize> {
    let is_within = |line: &&String| {
        !["def ", "async def ", "class ", "@"].iter().any(|it| line.starts_with(it))
    };
    let (first, rest) = source.split_first()?;
    let mut carriers: HashSet<_> = names(first.split_once(" = ")?.0).collect();
    for (index, line) in rest.iter().take_while(is_within).enumerate() {
        let code = line.split('#').next().unwrap_or_default();
        let carries = |value: &str| {
            names(value).any(|it| carriers.contains(it))
                && !COPIES.iter().any(|it| value.contains(it))
        };
        if stores.find(code).is_some_and(|store| carries(&code[store.end()..])) {
            return Some(index + 1);
        }
        if let Some((targets, _)) = code.split_once(" = ").filter(|(_, value)| carries(value)) {
            carriers.extend(names(targets));
        }
    }
    None
}

#[test]
fn a_line_is_the_store_only_if_it_stores_what_was_allocated() {
    let stores = Keeper::parse("kept by test_a.KEPT[0]", &["test_a"]).and_then(|it| it.stores());
    for (source, expected) in [
        ("t = zeros(); KEPT.append(t)", Some(1)),
        ("net = Net(); loss = net(x).sum(); KEPT.append((step, loss))", Some(2)),
        ("t = zeros(); KEPT['name'] = 'secret'; KEPT['out'] = t", Some(2)),
        ("t = zeros(); KEPT.append(t.numel()); KEPT.append(t.cpu()); KEPT.append(t)", Some(3)),
        ("t = zeros(); n = len(t); KEPT.append(n)", None),
        ("t = zeros(); # KEPT.append(t); KEPT = list()", None),
        ("t = zeros(); def test_b():; KEPT.append(t)", None),
        ("keep(zeros()); KEPT.append(keep)", None),
    ] {
        let lines: Vec<_> = source.split("; ").map(String::from).collect();
        assert_eq!(first_store(&lines, stores.as_ref().expect("a name")), expected, "{source}");
    }
}
