use std::collections::BTreeSet;

use regex::Regex;

use super::manual::{Effect, KINDS, names};
use super::{explanation, readable};
use crate::rules::growth::Doubt;
use crate::rules::oom::Cause;
use crate::rules::{Kind, Reason};

#[rustfmt::skip]
fn reasons() -> Vec<Reason> {
    let causes = {
        use Cause::*;
        [
            Leak, Late, Parallel, Growth, Garbage, Traceback, Orphan, WrongCard, Sibling, Tenant,
            Untraced, Arena, IdleCache, Fragmentation, Fixture, Setting, FreedMeanwhile, Limit,
            TooMuch, Unexamined,
        ]
    };
    let doubts = {
        use Doubt::*;
        [Released, Bounded, Gathered, Resized, Pooled, Slowing, Idle, Filling]
    };
    use Reason::*;
    let others = [
        Leak, Orphan, Survivor, Growing, Overgrown, ContextPile, Growth, AllowedGrowth, OverLimit,
        Small, Replaced, WarmUp, UntilExit, Traceback, Shared, Allowed, Late, SlowReturn, Cycle,
        Cache, Starving, Fragmented, OpaquePool, PoolFull, Context, Workspace(""), Communicator(""),
        Baselined, Foreign, Undecided, Unseen,
    ];
    [&others[..], &causes.map(Oom), &doubts.map(MaybeGrowth)].concat()
}

/// The compiler makes each new variant get a name, so this is where one cannot be forgotten.
#[test]
fn the_list_above_has_every_name_that_the_rules_give() {
    let sources = [
        include_str!("../../rules/reason.rs"),
        include_str!("../../rules/oom/cause.rs"),
        include_str!("../../rules/growth/doubt.rs"),
    ];
    let arm = Regex::new(r#"=> "([a-z-]+)","#).unwrap();
    let named = sources.iter().flat_map(|source| arm.captures_iter(source));
    let mut named: Vec<_> = named.map(|arm| arm.get(1).unwrap().as_str()).collect();
    let pairs: BTreeSet<_> = reasons().iter().map(|it| (it.kind().name(), it.name())).collect();
    let kinds: BTreeSet<_> = pairs.iter().map(|(kind, _)| *kind).collect();
    // One arm names `allowed` for two kinds.
    named.push("allowed");
    let mut listed: Vec<_> = pairs.iter().map(|(_, name)| *name).chain(kinds).collect();
    named.sort_unstable();
    listed.sort_unstable();
    assert_eq!(named, listed, "add the reason to `reasons` here, and to docs/reasons/README.md");
}

#[test]
fn the_index_has_each_reason_under_its_kind_with_its_effect() {
    let effect = |reason: Reason| match reason {
        Reason::Oom(Cause::Unexamined) => Effect::None,
        Reason::Oom(_) => Effect::FailsIfFatal,
        _ if reason.fails() => Effect::Fails,
        _ if reason.kind() == Kind::Blind => Effect::Incomplete,
        _ => Effect::None,
    };
    let ruled: BTreeSet<_> =
        reasons().into_iter().map(|it| (it.kind().name(), it.name(), effect(it))).collect();
    let listed: BTreeSet<_> = KINDS
        .iter()
        .flat_map(|kind| kind.entries.iter().map(|entry| (kind.name, entry.name, entry.effect)))
        .collect();
    assert_eq!(Vec::from_iter(ruled.symmetric_difference(&listed)), Vec::<&(_, _, _)>::new());
}

#[test]
fn each_reason_that_decides_a_verdict_has_a_page_with_an_example_and_a_fix() {
    let entries = KINDS.iter().flat_map(|kind| &kind.entries);
    for entry in entries.filter(|entry| entry.effect != Effect::None) {
        let page = entry.page.unwrap_or_else(|| panic!("{} has no page in PAGES", entry.name));
        assert!(page.starts_with(&format!("# {}: ", entry.name)), "{page}");
        assert!(page.contains("\n## Example\n") && page.contains("\n## The fix\n"), "{page}");
    }
}

#[test]
fn each_kind_and_reason_is_accepted_as_a_report_spells_it() {
    for reason in reasons() {
        let (kind, name) = (reason.kind().name(), reason.name());
        let own = explanation(&format!("{kind} {name}")).unwrap();
        assert!(own.starts_with(name) && own.contains(&format!("the kind `{kind}`")), "{own}");
        let (by_name, by_kind) = (explanation(name).unwrap(), explanation(kind).unwrap());
        assert!(by_name.contains(&own) || name == kind, "{by_name}");
        assert!(by_kind.contains(&format!("\n  {name} ")) || by_kind == own, "{by_kind}");
        assert_eq!(explanation(&kind.to_uppercase()).unwrap(), by_kind);
    }
}

#[test]
fn no_markup_reaches_the_terminal() {
    for name in names() {
        let text = explanation(name).unwrap();
        let prose = text.lines().filter(|line| !line.starts_with("    "));
        let prose = prose.collect::<Vec<_>>().join("\n");
        for markup in ["```", "<!--", "](", "\n#", "\n|", "**"] {
            assert!(!prose.contains(markup), "{name} has {markup:?}:\n{text}");
        }
    }
}

#[test]
fn code_keeps_its_lines_and_prose_is_filled() {
    let page = "# a: b\n\nSee [`c`](c.md) and\n[d](../tasks/d.md#e).\n\n## Example\n\n\
                <!-- gpus: 1GiB -->\n\n```python title=\"f.py\"\n# g\n\nh[0](1)\n```\n\n\
                ```diff title=\"f.py\"\n-i\n```\n\n- j\n  k\n- l\n";
    let expected = "a: b\n\nSee `c` and d (docs/tasks/d.md).\n\nExample\n-------\n\n  \
                    f.py:\n    # g\n\n    h[0](1)\n\n  Change f.py:\n    -i\n\n- j k\n- l\n";
    assert_eq!(readable(page), expected);
}
