//! From one machine's run to a plan.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::{HashMap, HashSet};
use gputrace_format::Time;

use super::card_order::CardOrders;
use crate::engines::{self, CONTEXT};
use crate::ledger::{DeviceId, ProcessId, RunnerId, Span, SpanId, SpanKind};
use crate::report::Builder;
use crate::schedule::{Entry, PerCard, Plan, Scope, WorkerCosts};
use crate::units::Bytes;

/// The driver's own memory is sampled, so it is rounded up to a multiple of this.
const OVERHEAD_STEP: u64 = 32 << 20;

pub struct Measured {
    /// It has the fixtures and the worker's costs, and no test yet.
    pub plan: Plan,
    /// Each attempt of a test, in the order in which they began.
    pub attempts: Vec<(SpanId, Entry)>,
}

struct Meter<'a> {
    builder: &'a Builder<'a>,
    orders: CardOrders<'a>,
    seconds: HashMap<SpanId, f64>,
    engines: HashSet<SpanId>,
    context: Bytes,
}

impl Builder<'_> {
    /// Also gives the tests that failed or were not seen whole, whose needs are therefore unknown.
    pub fn plan(&self) -> (Plan, BTreeSet<String>) {
        let (Measured { mut plan, attempts }, ledger) = (self.measure(), self.ledger);
        let untraced = self.views.samples.others.values().filter(|other| other.is_descendant);
        let lost = ledger.processes.values().filter(|process| process.lost);
        let starters = untraced
            .filter_map(|it| it.during)
            .chain(lost.filter_map(|it| Some(it.started_by?.span)));
        let unseen: HashSet<_> = starters.map(|span| ledger.scopes.outermost(span)).collect();
        let mut left_out = BTreeSet::new();
        for (id, entry) in attempts {
            let span = &ledger.scopes[id];
            if span.finished && !span.failed && !unseen.contains(&id) {
                plan.tests.entry(span.name.clone()).or_default().merge(entry);
            } else {
                left_out.insert(span.name.clone());
            }
        }
        for test in self.views.needs.skipped.iter().filter(|test| !left_out.contains(*test)) {
            plan.tests.entry(test.clone()).or_default();
        }
        let used: HashSet<_> = plan.tests.values().flat_map(|test| &test.fixtures).collect();
        plan.fixtures.retain(|key, _| used.contains(key));
        (plan, left_out)
    }

    pub(super) fn measure(&self) -> Measured {
        let (meter, scopes) = (Meter::new(self), &self.ledger.scopes);
        let mut plan = Plan { worker: meter.worker_costs(), ..Plan::default() };
        let mut fixtures = HashMap::<RunnerId, Vec<(String, &Span)>>::default();
        for (id, span) in scopes.spans() {
            if let Some((key, scope)) = self.fixture_key(span) {
                plan.fixtures.entry(key.clone()).or_default().merge(meter.entry(id, Some(scope)));
                fixtures.entry(span.runner).or_default().push((key, span));
            }
        }
        let (mut attempts, mut open) =
            (Vec::new(), HashMap::<RunnerId, (usize, Vec<_>)>::default());
        let is_pytests = |span: &Span| span.kind == SpanKind::Test && scopes[span.runner].is_pytest;
        for (id, span) in scopes.spans().filter(|(_, span)| is_pytests(span)) {
            let all = fixtures.get(&span.runner).map_or(&[][..], Vec::as_slice);
            let (begun, open) = open.entry(span.runner).or_default();
            let fresh = all[*begun..]
                .iter()
                .take_while(|(_, it)| span.ended.is_none_or(|end| it.began < end));
            fresh.for_each(|fixture| {
                open.push(fixture);
                *begun += 1;
            });
            open.retain(|(_, it)| it.ended.is_none_or(|end| end > span.began));
            let unused = self.views.needs.unused.get(&id).map_or(&[][..], Vec::as_slice);
            let used = open.iter().filter(|(_, fixture)| !unused.contains(&fixture.name));
            let mut entry = meter.entry(id, None);
            entry.fixtures = used.map(|(key, _)| key.clone()).collect();
            meter.fit_to_cards(id, &mut entry, &plan);
            attempts.push((id, entry));
        }
        Measured { plan, attempts }
    }

    fn fixture_key(&self, span: &Span) -> Option<(String, Scope)> {
        let SpanKind::Fixture { scope } = &span.kind else { return None };
        let test = &self.ledger.scopes[self.ledger.scopes.outermost(span.within?)].name;
        let without_parameters = test.split_once('[').map_or(&test[..], |(name, _)| name);
        let (node, scope) = match scope.as_str() {
            "class" => (without_parameters.rsplit_once("::"), Scope::Class),
            "module" => (test.split_once("::"), Scope::Module),
            "package" => (None, Scope::Package),
            _ => (None, Scope::Session),
        };
        Some((node.map_or(span.name.clone(), |(node, _)| format!("{node}::{}", span.name)), scope))
    }
}

impl<'a> Meter<'a> {
    fn new(builder: &'a Builder<'a>) -> Self {
        let (ledger, overheads) = (builder.ledger, &builder.views.samples.overheads);
        let mut seconds = HashMap::<_, f64>::default();
        for turns in ledger.scopes.runners().flat_map(|runner| runner.owners().windows(2)) {
            if let [(from, Some(owner)), (to, _)] = turns {
                *seconds.entry(ledger.scopes.outermost(owner.span)).or_default() +=
                    to.since(*from).as_secs_f64();
            }
        }
        let engines =
            engines::find(ledger, builder.views, &builder.policies.default.engine_rules, Time(0))
                .into_iter();
        let engines =
            engines.filter_map(|it| Some(ledger.scopes.outermost(it.started_by?))).collect();
        let is_runner =
            |id: ProcessId| ledger.scopes.runner_of(ledger.processes[id].identity()).is_some();
        let sampled = overheads.iter().filter(|(_, bytes)| **bytes > Bytes::ZERO);
        let most = sampled.map(|((process, _), bytes)| (is_runner(*process), *bytes)).max();
        let context = most.map_or(CONTEXT, |(_, bytes)| stepped(bytes));
        Self { builder, orders: CardOrders::new(builder), seconds, engines, context }
    }

    fn overhead(&self, process: ProcessId, device: DeviceId) -> Bytes {
        let sampled = self.builder.views.samples.overheads.get(&(process, device));
        sampled.filter(|bytes| **bytes > Bytes::ZERO).map_or(self.context, |bytes| stepped(*bytes))
    }

    fn entry(&self, id: SpanId, scope: Option<Scope>) -> Entry {
        let (ledger, uses) = (self.builder.ledger, &self.builder.views.needs.uses);
        let (runner, order) = (ledger.scopes.runner_of_span(id).identity, self.orders.of(id));
        let seconds = self.seconds.get(&id).copied().unwrap_or_default();
        let mut entry = Entry { scope, seconds, ..Entry::default() };
        let used = || ledger.devices.iter().filter_map(|(on, _)| Some((on, uses.get(&(id, on))?)));
        let mut processes = used().flat_map(|(_, used)| &used.processes);
        let chooses_cards =
            processes.any(|process| ledger.processes[*process].ordinals() != order.cards);
        for (device, used) in used() {
            let (own, children): (Vec<ProcessId>, Vec<_>) =
                used.processes.iter().partition(|it| ledger.processes[**it].identity() == runner);
            let each = children.iter().map(|child| self.overhead(*child, device)).max();
            let contexts = Bytes(each.unwrap_or_default().0.saturating_mul(used.contexts.peak.0));
            let kept = scope.map_or(Bytes::ZERO, |_| used.kept + contexts);
            let peak = kept.max(used.peak() + contexts);
            for ordinal in order.ordinals_of(device, chooses_cards) {
                let only = |bytes| {
                    (0..=ordinal).map(move |at| if at == ordinal { bytes } else { Bytes::ZERO })
                };
                let only = |bytes| PerCard::from_iter(only(bytes)).rounded();
                entry.merge(Entry {
                    peak: only(peak),
                    cache: only(used.peak_with_cache() + contexts).minus(&only(peak)),
                    kept: only(kept),
                    contexts: own.first().and(u8::try_from(ordinal).ok()).into_iter().collect(),
                    sizes_itself: used.follows_free_memory() || self.engines.contains(&id),
                    chooses_cards,
                    ..Entry::default()
                });
            }
        }
        entry
    }

    /// A sum of peaks may be more than was ever held at once. A test fits the cards that it ran on.
    fn fit_to_cards(&self, id: SpanId, entry: &mut Entry, plan: &Plan) {
        if entry.peak.is_empty() {
            return;
        }
        let totals =
            self.orders.of(id).cards.iter().map(|on| self.builder.ledger.devices[*on].total);
        let excess = plan.smallest_cards(entry).minus(&totals.collect());
        if !excess.is_empty() && !entry.chooses_cards {
            entry.peak = entry.peak.minus(&excess.rounded());
        }
    }

    fn worker_costs(&self) -> WorkerCosts {
        let (ledger, early) = (self.builder.ledger, &self.builder.views.needs.early);
        let mut firsts = BTreeMap::new();
        for (id, span) in ledger.scopes.spans().filter(|(_, span)| span.kind == SpanKind::Import) {
            firsts.entry(span.runner).or_insert(id);
        }
        let context_mib = (self.context.0 >> 20).try_into().unwrap_or(u32::MAX);
        let (mut seconds, mut import) = (None::<f64>, PerCard::default());
        for (runner, id) in firsts {
            let identity = ledger.scopes[runner].identity;
            // A scheduled worker may have waited long for its first test, and the quickest did not.
            let born = ledger.processes.latest(identity).map(|process| process.start.born);
            let waited = born.map(|born| ledger.scopes[id].began.since(born).as_secs_f64());
            seconds = seconds.into_iter().chain(waited).reduce(f64::min);
            let held = |card: &DeviceId| {
                let ours = early.iter().filter(|((process, device), _)| {
                    device == card && ledger.processes[*process].lineage().any(|it| it == identity)
                });
                let each = ours.map(|((process, _), early)| match early.has_context {
                    true => early.bytes + self.overhead(*process, *card),
                    false => early.bytes,
                });
                each.sum::<Bytes>()
            };
            import = import.max(&self.orders.of(id).cards.iter().map(held).collect());
        }
        WorkerCosts { seconds: seconds.unwrap_or_default(), context_mib, import: import.rounded() }
    }
}

fn stepped(bytes: Bytes) -> Bytes {
    Bytes(bytes.0.div_ceil(OVERHEAD_STEP).saturating_mul(OVERHEAD_STEP))
}
