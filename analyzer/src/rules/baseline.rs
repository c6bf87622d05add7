//! The leaks that a baseline lists. They belong to their places, whichever test gets there first.

use std::collections::BTreeMap;

use super::{Accepted, Case, Item, Reason, holder};
use crate::ledger::{Ledger, Leftover, PlaceName, RawFrame, Span, SpanKind, StackRef, file_name};
use crate::settings::{Baseline, LeakKey, Listed, is_cache_of};
use crate::units::Bytes;

/// What a baseline records of a finding, and what `diff` pairs findings by.
#[derive(Clone, Debug)]
pub struct Footprint {
    pub key: LeakKey,
    /// Empty if the finding can only be its own span's.
    place: PlaceName,
    caller: Option<String>,
    /// The place hands its memory to its callers, so the leak is in the caller.
    is_helper: bool,
    /// How many blocks it has of each size.
    pub sizes: BTreeMap<Bytes, u64>,
    pub holder: Option<String>,
    /// Its span and that span's runner, as numbers within the run.
    pub span: usize,
    pub runner: usize,
}

impl Footprint {
    /// `leftovers` are of one site, the largest first.
    pub(super) fn of<'a>(case: &Case<'a>, leftovers: &[&'a Leftover]) -> Option<Self> {
        let (ledger, largest) = (case.ledger, *leftovers.first()?);
        let stack = largest.info.stack;
        let holder = case.holders_of(largest).first().copied();
        let mut sizes = BTreeMap::new();
        leftovers.iter().for_each(|it| *sizes.entry(it.info.bytes).or_default() += 1);
        Some(Self {
            key: leak_key(ledger, case.span, stack),
            place: shareable_place(case, largest).cloned().unwrap_or_default(),
            caller: ledger.stacks[stack].approach.caller.clone(),
            is_helper: ledger.scopes.is_helper(&ledger.stacks[stack], ledger.now),
            sizes,
            holder: holder.map(Into::into),
            span: case.id.into(),
            runner: case.span.runner.into(),
        })
    }

    /// Its place, as a baseline names it. That of a `functools` cache ends with the cached function.
    pub fn place(&self) -> Vec<String> {
        let is_cached = |function: &String| is_cache_of(self.holder.as_deref(), function);
        if let Some(last) = self.place.iter().position(is_cached) {
            return self.place[..=last].to_vec();
        }
        let caller = self.caller.iter().filter(|_| self.is_helper && !self.place.is_empty());
        self.place.iter().chain(caller).cloned().collect()
    }

    pub fn listed_in<'a>(&self, baseline: &'a Baseline) -> Option<&'a Listed> {
        baseline.at(&self.place, self.caller.as_deref())
    }

    /// Whether it looks like what was listed, had another test got there first.
    pub fn resembles(&self, listed: &Listed) -> bool {
        self.sizes.keys().all(|size| listed.sizes.contains(size))
            && self.holder.as_ref().is_none_or(|holder| has_holder(listed, Some(holder)))
    }
}

pub(super) fn leak_key(ledger: &Ledger, span: &Span, stack: StackRef) -> LeakKey {
    let (frames, table) = (&ledger.stacks[stack].frames, &ledger.stacks.frames);
    let users = frames.iter().find(|id| table.kind(**id).is_users_python);
    let python = frames.iter().find(|id| table.kind(**id).is_python);
    let (path, function) = match users.or(python).or(frames.first()).map(|id| &table[*id]) {
        Some(RawFrame::Python { file, function, .. }) => (&**file, &**function),
        Some(RawFrame::Native { module, .. }) => (ledger.stacks.modules[*module].path.as_str(), ""),
        _ => ("", ""),
    };
    LeakKey { owner: owner_of(span), file: file_name(path).into(), function: function.into() }
}

pub(super) fn owner_of(span: &Span) -> String {
    let is_fixture = matches!(span.kind, SpanKind::Fixture { .. });
    format!("{}{}", if is_fixture { "fixture " } else { "" }, span.name)
}

/// Every abandoned engine has the same stacks, and each is the fault of the test that started it.
fn shareable_place<'a>(case: &Case<'a>, leftover: &Leftover) -> Option<&'a PlaceName> {
    (!case.is_abandoned(leftover)).then(|| case.ledger.stacks.place_name(leftover.info.stack))
}

fn listed_for<'a>(case: &Case<'a>, leftover: &Leftover) -> Option<&'a Listed> {
    let caller = case.ledger.stacks[leftover.info.stack].approach.caller.as_deref();
    case.settings.baseline.at(shareable_place(case, leftover)?, caller)
}

fn has_holder(listed: &Listed, holder: Option<&str>) -> bool {
    let is_alike = |known: &String| holder.is_some_and(|holder| holder::are_alike(known, holder));
    listed.holders.iter().any(|known| known.as_ref().is_none_or(is_alike))
}

fn total(leftovers: &[&Leftover]) -> Bytes {
    leftovers.iter().map(|leftover| leftover.info.bytes).sum()
}

pub(super) fn apply<'a>(case: &Case<'a>, items: &mut [Item<'a>]) {
    if case.settings.baseline.leaks().is_empty() {
        return;
    }
    let mut by_place = BTreeMap::<_, (&Listed, Vec<&mut Item>)>::new();
    let (mut by_key, mut sums) =
        (BTreeMap::<_, Vec<&mut Item>>::new(), BTreeMap::<_, Bytes>::new());
    for item in items.iter_mut().filter(|item| item.is_left()) {
        let key = leak_key(case.ledger, case.span, item.leftover.info.stack);
        if item.is_accused() {
            *sums.entry(key.clone()).or_default() += item.leftover.info.bytes;
        }
        match listed_for(case, item.leftover) {
            Some(listed) => {
                by_place.entry(&listed.place).or_insert((listed, Vec::new())).1.push(item)
            }
            None => by_key.entry(key).or_default().push(item),
        }
    }
    for (listed, items) in by_place.into_values() {
        judge_place(case, listed, items);
    }
    // The entry has no place, or one of the functions on the way has been renamed.
    for (key, items) in by_key {
        let allowance = case.settings.baseline.allowance(&key);
        if allowance.zip(sums.get(&key)).is_some_and(|(allowance, sum)| *sum <= allowance) {
            excuse(items);
        }
    }
}

/// The gate seeks no holder for a block that passes, so a likely replacement is taken for one.
fn excuse(items: Vec<&mut Item>) {
    for item in items.into_iter().filter(|item| item.is_accused()) {
        item.reason =
            Some(if item.may_be_replacement { Reason::Replaced } else { Reason::Baselined });
    }
}

fn judge_place<'a>(case: &Case<'a>, listed: &Listed, items: Vec<&mut Item<'a>>) {
    let own: Vec<_> = items.iter().map(|item| item.leftover).collect();
    if !items.iter().any(|item| item.is_accused()) {
        return;
    }
    let accepted = if is_known(case, listed, &own) {
        let held = total(&own) + known_before(case, listed, &own);
        if held <= listed.bytes {
            return excuse(items);
        }
        Accepted::PastBaseline { held, listed: listed.bytes }
    } else {
        Accepted::UnlikeBaseline { listed: listed.bytes }
    };
    items.into_iter().for_each(|item| item.accepted = Some(accepted.clone()));
}

/// Whether what one span left at the place is within its own entry, or looks like another span's.
/// A new leak through the same helper differs in its blocks' sizes or in its holder.
fn is_known<'a>(case: &Case<'a>, listed: &Listed, left: &[&'a Leftover]) -> bool {
    let resembles = |leftover: &&'a Leftover| {
        listed.sizes.contains(&leftover.info.bytes)
            && case.sought_holder(leftover).is_none_or(|holder| has_holder(listed, holder))
    };
    listed.owners.get(&owner_of(case.span)).is_some_and(|own| total(left) <= *own)
        || left.iter().all(resembles)
}

/// How much of the place's allowance earlier spans are using, where that could decide. Attempts of
/// one test count once, as they do in the baseline.
fn known_before(case: &Case, listed: &Listed, own: &[&Leftover]) -> Bytes {
    let latest = own.iter().max_by_key(|leftover| leftover.standing.bytes);
    let earlier: Vec<_> = match latest {
        _ if listed.is_cache => case.all_earlier().collect(),
        Some(latest) if latest.standing.bytes > listed.bytes => case.earlier_at(latest).collect(),
        _ => Vec::new(),
    };
    let mut by_owner = BTreeMap::<_, Bytes>::new();
    for earlier in earlier.into_iter().filter(|earlier| earlier.span.name != case.span.name) {
        let is_there = |old: &&Leftover| {
            old.outlived(case.ended)
                && listed_for(&earlier, old).is_some_and(|other| other.place == listed.place)
        };
        let left: Vec<_> = earlier.suspects().filter(is_there).collect();
        if is_known(&earlier, listed, &left) {
            let most = by_owner.entry(&earlier.span.name).or_default();
            *most = total(&left).max(*most);
        }
    }
    by_owner.into_values().sum()
}
