//! A group of findings, said once.

use std::cmp::Reverse;
use std::hash::Hash;

use foldhash::HashSet;

use super::grouping::{Group, Member, line_key};
use super::{Line, Place, parts};
use crate::report::orphans::Held;
use crate::report::wording::{NAMED, first_holders, list};
use crate::report::{Finding, Frame, Kind, holder, oom, place};
use crate::units::{Bytes, count};

const MAX_LINES: usize = 20;

pub(super) fn of(group: &Group) -> Place {
    let members = &group.members[..];
    let (first, findings) = (members[0].finding, || members.iter().map(|member| member.finding));
    let (through, site, callers) = location(members);
    let bytes = total(first.kind, findings());
    let mut victims: Vec<_> = findings().flat_map(|finding| finding.victims.clone()).collect();
    victims.retain(|_| group.has_victims());
    victims.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    let is_graph = |it: &&Finding| it.clues.keeper.as_ref().is_some_and(|it| it.is_graph());
    let most_telling =
        findings().find(is_graph).or(findings().find(|it| it.clues.keeper.is_some()));
    let all = || members.iter().chain(&group.victims).map(|member| member.finding);
    let death = all().find_map(|finding| finding.clues.death.clone());
    let stored_at = most_telling.unwrap_or(first).clues.stored_at.clone();
    let mut place = Place {
        kind: first.kind,
        reason: first.reason,
        fails: all().any(|finding| finding.fails),
        message: message(members),
        bytes,
        allocations: findings().map(|finding| finding.allocations).sum(),
        are_tensors: findings().all(|finding| finding.are_tensors),
        devices: devices(members).into_iter().map(|(held, _)| held).collect(),
        tests: distinct(in_order(members).filter_map(|finding| finding.test.clone())),
        stored_at: stored_at.filter(|line| Some(line) != site.as_ref()),
        site,
        site_label: first.clues.site_label,
        through,
        callers,
        lines: lines(members),
        parts: parts::sum(findings().flat_map(|finding| &finding.clues.parts), bytes),
        held_by: held_by(members),
        details: Vec::new(),
        effects: oom::wording::of_victims(&victims, first.kind == Kind::Oom)
            .into_iter()
            .chain(death)
            .collect(),
        victims,
        fix: most_telling.unwrap_or(first).fix.clone(),
        findings: members.iter().map(|member| member.index).collect(),
        victim_findings: group.victims.iter().map(|victim| victim.index).collect(),
    };
    place.details = details(members, &place);
    place
}

/// Memory that stays adds up. Requests and peaks do not.
fn total<'a>(kind: Kind, findings: impl Iterator<Item = &'a Finding>) -> Bytes {
    let sizes = findings.map(|finding| finding.bytes);
    if matches!(kind, Kind::Oom | Kind::Peak) {
        sizes.max().unwrap_or_default()
    } else {
        sizes.sum()
    }
}

fn distinct<T: Clone + Eq + Hash>(items: impl Iterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::default();
    items.filter(|item| seen.insert(item.clone())).collect()
}

/// As their tests ran.
fn in_order<'a>(members: &[Member<'a>]) -> impl Iterator<Item = &'a Finding> {
    let mut findings: Vec<_> = members.iter().map(|member| member.finding).collect();
    findings.sort_by_key(|finding| (finding.run, finding.clues.span));
    findings.into_iter()
}

/// `a, b, c and 2 more`.
fn some_of(names: &[String]) -> String {
    match names.split_at(names.len().min(NAMED)) {
        (named, []) => list(named),
        (named, rest) => format!("{} and {} more", named.join(", "), rest.len()),
    }
}

/// The line to mend, between the lines that it calls and those that call it. It is the innermost
/// line that all the findings pass through, such as the one that built a model, or else the
/// largest finding's.
fn location(members: &[Member]) -> (Vec<Frame>, Option<Frame>, Vec<Frame>) {
    let (first, lines) = (members[0], &members[0].finding.clues.lines);
    let is_shared = |line: &Frame, all: fn(&Member) -> usize| {
        members.iter().all(|member| {
            let theirs = member.finding.clues.lines.iter().skip(all(member));
            theirs.map(line_key).any(|other| other == line_key(line))
        })
    };
    let last = first.finding.clues.own_line.unwrap_or(lines.len());
    let mut inner = lines.iter().enumerate().take(last + 1).skip(first.mended);
    let shared = inner.find(|(_, line)| is_shared(line, |member| member.mended));
    let at = shared.map_or(first.mended, |(at, _)| at);
    let is_common = |line: &&Frame| shared.is_none() || is_shared(line, |_| 0);
    let through = lines.iter().take(at).rev().take_while(is_common);
    let callers = lines.iter().skip(at + 1).take_while(is_common);
    (through.cloned().collect(), lines.get(at).cloned(), callers.cloned().collect())
}

fn lines(members: &[Member]) -> Vec<Line> {
    let mut by_line = foldhash::HashMap::default();
    for member in members {
        let Some(site) = member.trail().first() else { continue };
        let fresh = || (member.index, site, Vec::new());
        by_line.entry(line_key(site)).or_insert_with(fresh).2.push(member.finding);
    }
    let lines = by_line.into_values().map(|(index, site, findings)| {
        let bytes = total(findings[0].kind, findings.iter().copied());
        let allocations = findings.iter().map(|finding| finding.allocations).sum();
        (index, Line { site: site.clone(), bytes, allocations })
    });
    let mut lines: Vec<_> = lines.collect();
    lines.sort_by_key(|(index, line)| (Reverse(line.bytes), *index));
    lines.into_iter().take(MAX_LINES).map(|(_, line)| line).collect()
}

/// Each with its name for people.
fn devices(members: &[Member]) -> Vec<(Held, String)> {
    let findings = || members.iter().map(|member| member.finding);
    let each = distinct(findings().filter_map(|finding| finding.device.as_ref())).into_iter();
    let each = each.filter_map(|device| {
        let on_it = || findings().filter(|finding| finding.device.as_ref() == Some(device));
        let Finding { kind, clues, .. } = on_it().next()?;
        let host = clues.host.as_ref().map(|host| format!(" of {host}")).unwrap_or_default();
        let held = Held { device: device.clone(), bytes: total(*kind, on_it()) };
        Some((held, format!("{}{host}", clues.device_label)))
    });
    let mut devices: Vec<_> = each.collect();
    devices.sort_by_key(|(held, _)| Reverse(held.bytes));
    devices
}

fn owners(members: &[Member]) -> Vec<String> {
    let owners = in_order(members).map(|finding| finding.clues.owner.clone());
    distinct(owners.filter(|owner| !owner.is_empty()))
}

fn message(members: &[Member]) -> String {
    let first = members[0].finding;
    let Some(phrase) = first.clues.phrase.as_ref().filter(|_| members.len() > 1) else {
        return first.message.clone();
    };
    let bytes = total(first.kind, members.iter().map(|member| member.finding));
    let amount = match &devices(members)[..] {
        [] => bytes.to_string(),
        [(_, only)] => format!("{bytes} on {only}"),
        several => format!("{bytes} on {}", count(several.len(), "GPU")),
    };
    let are_tests = members.iter().all(|member| member.finding.test.is_some());
    let tests = distinct(members.iter().map(|member| &member.finding.test)).len();
    let owner = match &owners(members)[..] {
        [] => "this run".to_owned(),
        [only] => only.clone(),
        _ if are_tests && tests == 1 => first.test.clone().unwrap_or_default(),
        _ if are_tests => count(tests, "test"),
        several => format!("{} tests and fixtures", several.len()),
    };
    phrase.with(&amount, &owner)
}

/// A line for each variable.
fn held_by(members: &[Member]) -> Vec<String> {
    let keepers = || members.iter().filter_map(|member| member.finding.clues.keeper.as_ref());
    if members.len() == 1 || keepers().next().is_none() {
        return members[0].finding.held_by.clone();
    }
    let variables = distinct(keepers().map(|keeper| &keeper.variable));
    let lines = variables.iter().map(|variable| {
        let alike: Vec<_> = keepers().filter(|keeper| keeper.variable == **variable).collect();
        format!("kept by {}", holder::together(&alike))
    });
    first_holders(lines, "variable")
}

fn details(members: &[Member], entry: &Place) -> Vec<String> {
    let (first, findings) = (members[0].finding, || members.iter().map(|member| member.finding));
    let hosts = distinct(findings().filter_map(|finding| finding.clues.host.clone()));
    let mut lines = Vec::from_iter((!hosts.is_empty()).then(|| format!("on {}", some_of(&hosts))));
    if first.clues.phrase.is_some() {
        lines.extend(of_memory_left(members, entry));
    } else {
        lines.extend(first.clues.processes.iter().take(NAMED).map(|(_, line)| line.clone()));
    }
    lines.extend(first.clues.remarks.iter().cloned());
    let refused_at = first.origin.distinct_site.as_ref().filter(|_| first.kind == Kind::Oom);
    let refused_at = refused_at.filter(|site| Some(*site) != entry.site.as_ref());
    lines.extend(refused_at.map(|site| format!("{} {}", first.clues.own_label, place(site))));
    if first.clues.phrase.is_none() && members.len() > 1 {
        lines.push(likewise(members, entry));
    }
    lines
}

fn of_memory_left(members: &[Member], entry: &Place) -> Vec<String> {
    let findings = || members.iter().map(|member| member.finding);
    let mut lines = Vec::new();
    let largest = members[0].finding;
    let site = largest.origin.distinct_site.as_ref().filter(|_| largest.clues.is_launched);
    lines
        .extend(site.map(|it| format!("the process allocated {} at {}", largest.bytes, place(it))));
    let parts = entry.parts.iter().map(|part| format!("{} {}", part.bytes, part.name));
    if !entry.parts.is_empty() {
        lines.push(format!("made of {}", parts.collect::<Vec<_>>().join(" + ")));
    } else if entry.lines.len() > 1 {
        let each = entry.lines.iter().take(NAMED);
        lines.extend(each.map(|it| format!("{} of it is from {}", it.bytes, place(&it.site))));
        let rest = entry.bytes - entry.lines.iter().take(NAMED).map(|line| line.bytes).sum();
        lines.extend((entry.lines.len() > NAMED).then(|| format!("{rest} is from other lines")));
    }
    let devices = devices(members);
    if devices.len() > 1 {
        let each = devices.iter().map(|(held, label)| format!("{} on {label}", held.bytes));
        lines.push(format!("that is {}", some_of(&each.collect::<Vec<_>>())));
    }
    let owners = owners(members);
    lines.extend((owners.len() > 1).then(|| format!("left by {}", some_of(&owners))));
    let mut seen = HashSet::default();
    let processes = findings().flat_map(|it| it.clues.processes.iter().map(|line| (it.run, line)));
    let processes = processes.filter(|(run, (pid, _))| seen.insert(pid.map(|pid| (*run, pid))));
    let processes: Vec<_> = processes.map(|(_, (_, line))| line.clone()).collect();
    lines.extend(first_holders(processes.into_iter(), "process"));
    lines.extend(entry.held_by.iter().cloned());
    if findings().all(|finding| finding.clues.is_unsearched) {
        lines.push("to see which variable keeps it, run pytest with --gputrace-warn".to_owned());
    }
    lines
}

/// The rest of a group whose message tells of its first finding alone.
fn likewise(members: &[Member], entry: &Place) -> String {
    let who = |finding: &Finding| match (&*finding.clues.owner, finding.pid) {
        ("", Some(pid)) => format!("pid {pid}"),
        (owner, _) => owner.to_owned(),
    };
    let first = who(members[0].finding);
    let others = distinct(in_order(&members[1..]).map(who).filter(|other| *other != first));
    let sum = (entry.kind == Kind::Growth).then(|| format!(", for {} in all", entry.bytes));
    let others = if others.is_empty() { format!("{first} again") } else { some_of(&others) };
    format!("the same happened in {others}{}", sum.unwrap_or_default())
}
