//! Which findings are one place. Two findings belong together if they share any [`Key`].

use std::cmp::Reverse;
use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};

use crate::report::{Finding, Frame, Kind};

pub(super) const TOO_MUCH: &str = "too-much";
/// These causes have no culprit, so each line that was refused is a place of its own.
const BLAMELESS: [&str; 3] = [TOO_MUCH, "unexamined", "limit"];

/// A line as any checkout has it: the file with its folder, the function and the number.
pub(super) type LineKey<'a> = (Option<&'a str>, &'a str, Option<u32>);

pub(super) fn line_key(frame: &Frame) -> LineKey<'_> {
    fn ending(path: &str) -> &str {
        path.rmatch_indices('/').nth(1).map_or(path, |(at, _)| &path[at + 1..])
    }
    (frame.file.as_deref().map(ending), &frame.function, frame.line)
}

/// One test or fixture of one run, and one process in it.
type Scope = (usize, usize, Option<u32>);

#[derive(PartialEq, Eq, Hash)]
enum Key<'a> {
    /// The same sort of trouble at the same line to mend. Failures with no line are alike too.
    Line(Sort<'a>, Option<LineKey<'a>>),
    /// Processes that one test function or fixture started, on that line, and left running.
    Starter(&'a str, Option<LineKey<'a>>),
    /// The memory of one process that was left running.
    Process(usize, u32),
    /// What one test left in one variable, such as the tensors of a kept graph.
    Variable(Scope, &'a str),
    /// What any test left in one global, through a function that stores it for them all.
    Global(&'a str),
    /// What one test left with no known holder: from one of its lines, or in a model or a graph.
    Unnamed(Scope, Option<LineKey<'a>>),
    /// The cases of one test that are over their limit.
    Peak(&'a str),
    /// A failed allocation, and the finding that lists it as a victim.
    Failure(usize, u32, u64),
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Sort<'a> {
    Left,
    /// The kind, the reason, and for a growth its holder.
    Other(&'a str, &'a str, Option<&'a str>),
}

#[derive(Clone, Copy)]
pub(super) struct Member<'a> {
    pub index: usize,
    pub finding: &'a Finding,
    /// Which of its lines is the one to mend.
    pub mended: usize,
}

impl<'a> Member<'a> {
    /// The line to mend, and then its callers.
    pub fn trail(&self) -> &'a [Frame] {
        self.finding.clues.lines.get(self.mended..).unwrap_or_default()
    }

    fn variable(&self) -> Option<&'a str> {
        Some(&self.finding.clues.keeper.as_ref()?.variable)
    }

    fn scope(&self) -> Option<Scope> {
        Some((self.finding.run, self.finding.clues.span?, self.finding.pid))
    }

    fn own_line(&self) -> Option<LineKey<'a>> {
        let clues = &self.finding.clues;
        Some(line_key(&clues.lines[clues.own_line?]))
    }

    fn is_left(&self) -> bool {
        self.finding.is_left() || self.finding.clues.phrase.is_some()
    }

    fn is_blameless(&self) -> bool {
        self.finding.kind == Kind::Oom && BLAMELESS.contains(&self.finding.reason)
    }

    fn is_victim(&self) -> bool {
        self.finding.oom.as_ref().is_some_and(|oom| oom.is_under_cause) && !self.is_blameless()
    }
}

pub(super) struct Group<'a> {
    /// Failing ones first, then from the largest down. There is at least one.
    pub members: Vec<Member<'a>>,
    pub victims: Vec<Member<'a>>,
}

impl Group<'_> {
    /// Failures with no culprit are each a member, though the first one lists the rest as victims.
    pub fn has_victims(&self) -> bool {
        !self.members[0].is_blameless()
    }
}

pub(super) fn groups<'a>(
    findings: &'a [Finding],
    is_wanted: impl Fn(&Finding) -> bool,
) -> Vec<Group<'a>> {
    let wanted = findings.iter().enumerate().filter(|(_, finding)| is_wanted(finding));
    let member = |(index, finding): (_, &'a Finding)| Member {
        index,
        finding,
        mended: finding.clues.mended,
    };
    let mut members: Vec<_> = wanted.map(member).collect();
    while pass_helpers(&mut members) {}

    let (kin, mut firsts) = (Kin::of(&members), HashMap::default());
    let mut leaders: Vec<_> = (0..members.len()).collect();
    for (own, member) in members.iter().enumerate() {
        for key in keys(member, &kin) {
            let first = *firsts.entry(key).or_insert(own);
            let [one, other] = [own, first].map(|member| leader(&mut leaders, member));
            leaders[one.max(other)] = one.min(other);
        }
    }
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (own, member) in members.iter().enumerate() {
        groups.entry(leader(&mut leaders, own)).or_default().push(*member);
    }
    groups.into_values().map(split).collect()
}

fn leader(leaders: &mut [usize], mut member: usize) -> usize {
    while leaders[member] != member {
        leaders[member] = leaders[leaders[member]];
        member = leaders[member];
    }
    member
}

fn split(all: Vec<Member>) -> Group {
    let (mut victims, mut members): (Vec<_>, Vec<_>) = all.into_iter().partition(Member::is_victim);
    if members.is_empty() {
        std::mem::swap(&mut members, &mut victims);
    }
    members.sort_by_key(|member| Reverse((member.finding.fails, member.finding.bytes)));
    Group { members, victims }
}

/// A line whose memory ends up in different variables for different callers is a helper, so the
/// line to mend moves on to each caller. Returns whether any has moved.
fn pass_helpers(members: &mut [Member]) -> bool {
    let mut uses = HashMap::<_, (HashSet<_>, HashSet<_>)>::default();
    for member in members.iter() {
        if let ([line, caller, ..], Some(keeper)) = (member.trail(), &member.finding.clues.keeper) {
            let (callers, variables) = uses.entry(line_key(line)).or_default();
            callers.insert(line_key(caller));
            // The search reaches a variable through whichever module has imported it.
            variables.insert(keeper.name());
        }
    }
    uses.retain(|_, (callers, variables)| callers.len() > 1 && variables.len() > 1);
    let moved = members.iter_mut().filter(|member| {
        let clues = &member.finding.clues;
        let is_open =
            member.is_left() && !clues.is_certain && clues.own_line != Some(member.mended);
        is_open && matches!(member.trail(), [line, _, ..] if uses.contains_key(&line_key(line)))
    });
    moved.map(|member| member.mended += 1).count() > 0
}

/// What memory with no known holder may join within its test.
struct Kin<'a> {
    /// The variable that holds the largest named leak from each line of a test.
    variables: HashMap<(Scope, LineKey<'a>), &'a str>,
    /// The tests that have left a computed tensor with no known holder.
    computing: HashSet<Scope>,
    /// The variables for which a test's storing line is known.
    stored: HashSet<(Scope, &'a str)>,
}

impl<'a> Kin<'a> {
    fn of(members: &[Member<'a>]) -> Self {
        let named = members
            .iter()
            .rev()
            .filter_map(|member| Some(((member.scope()?, member.own_line()?), member.variable()?)));
        let unnamed = members.iter().filter(|member| member.variable().is_none());
        let computed = unnamed.filter(|member| member.finding.clues.is_computed);
        let stored = members
            .iter()
            .filter(|it| it.finding.clues.is_certain || it.finding.clues.stored_at.is_some());
        Self {
            variables: named.collect(),
            computing: computed.filter_map(Member::scope).collect(),
            stored: stored.filter_map(|member| member.scope().zip(member.variable())).collect(),
        }
    }

    fn keys(&self, member: &Member<'a>, scope: Scope) -> Vec<Key<'a>> {
        let beside = || self.variables.get(&(scope, member.own_line()?)).copied();
        if let Some(variable) = member.variable().or_else(beside) {
            let is_global = !variable.starts_with('<') && !variable.starts_with("self.");
            let is_shared =
                is_global && member.finding.fails && !self.stored.contains(&(scope, variable));
            return vec![if is_shared {
                Key::Global(variable)
            } else {
                Key::Variable(scope, variable)
            }];
        }
        let is_in_graph = member.finding.are_tensors && self.computing.contains(&scope);
        let by_line = member.own_line().map(|line| Key::Unnamed(scope, Some(line)));
        by_line.into_iter().chain(is_in_graph.then_some(Key::Unnamed(scope, None))).collect()
    }
}

fn keys<'a>(member: &Member<'a>, kin: &Kin<'a>) -> Vec<Key<'a>> {
    let finding @ Finding { run, clues, .. } = member.finding;
    let line = clues.stored_at.as_ref().or(member.trail().first());
    let at_line = |sort| line.map(|line| Key::Line(sort, Some(line_key(line))));
    let sort = Sort::Other(finding.kind.name(), finding.reason, clues.grown_in.as_deref());
    let is_users = line.is_some_and(|line| line.is_users);
    let failure = |pid, seconds: f64| Key::Failure(*run, pid, seconds.to_bits());
    if member.is_blameless() {
        return vec![Key::Line(sort, line.filter(|_| is_users).map(line_key))];
    }
    let mut keys: Vec<_> = finding.victims.iter().map(|it| failure(it.pid, it.seconds)).collect();
    let holder = finding.holders.first().map(|holder| Key::Process(*run, holder.pid));
    match (finding.kind, &clues.starter) {
        (Kind::Oom, _) => {
            keys.extend(
                finding.pid.zip(finding.oom.as_ref()).map(|(pid, oom)| failure(pid, oom.seconds)),
            );
            keys.extend(at_line(sort).filter(|_| is_users && !member.is_victim()));
        }
        (Kind::Peak, _) => keys.extend(finding.test.as_deref().map(function_of).map(Key::Peak)),
        (_, Some(starter)) => {
            let line = line.filter(|_| clues.is_certain).map(line_key);
            keys.extend([Key::Starter(function_of(starter), line)].into_iter().chain(holder))
        }
        (Kind::Orphan | Kind::Blind, None) if member.is_left() => {
            keys.extend(holder.into_iter().chain(at_line(sort).filter(|_| is_users)));
        }
        (Kind::Leak, None) => {
            // A leak that does not fail is here only for its victims, and has a reason of its own.
            keys.extend(at_line(if finding.fails { Sort::Left } else { sort }));
            keys.extend(member.scope().into_iter().flat_map(|scope| kin.keys(member, scope)));
        }
        (Kind::Blind, None) => {}
        _ => keys.extend(at_line(sort)),
    }
    keys
}

/// A test's id without its parameters.
fn function_of(test: &str) -> &str {
    let name = test.find("::").unwrap_or(0);
    test[name..].find('[').map_or(test, |at| &test[..name + at])
}
