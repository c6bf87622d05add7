//! The settings for the engines that share a card, in the order of their starts. One alone is the
//! simplest case.

use super::budget::{Budget, Source};
use super::formula::{Figures, Model, real, settings, signed, whole};
use super::{Family, Fraction, advice};
use crate::units::Bytes;

/// What stands in for graphs and transients that were neither measured nor given.
const GRAPHS: Bytes = Bytes(1536 << 20);
const TRANSIENTS: Bytes = Bytes(512 << 20);

const LONGEST_REQUEST: &str = "vLLM also wants a pool that holds one request of max_model_len, so \
    the lowest setting may be higher; --min-kv gives the size of that pool.";

/// What an engine takes after its pool.
struct Needs {
    graphs: f64,
    transients: f64,
    later: f64,
    /// How much more a recommendation leaves free, if there is room.
    margin: f64,
    /// With no load to go by, how much more the engine's own default would leave free.
    own_margin: f64,
}

impl Needs {
    /// An assumed figure is scaled by `share`.
    fn of(figures: &Figures, share: f64, free: f64) -> Self {
        let or = |known: Option<Bytes>, usual: Bytes| known.map_or(real(usual) * share, real);
        let (graphs, transients) = (or(figures.graphs, GRAPHS), or(figures.transients, TRANSIENTS));
        let is_known =
            figures.family.profiles() || figures.graphs.and(figures.transients).is_some();
        let is_sure = is_known && !figures.is_cut_short;
        let margin = match is_sure {
            _ if figures.is_extensible() && !figures.is_cut_short => real(figures.own_margin()),
            true => (transients / 2.0).max(free / 50.0),
            false => transients.max(free / 10.0),
        };
        let later = real(figures.later);
        let usual = free * (1.0 - figures.usual_fraction());
        let own_margin =
            if figures.saw_no_load { usual - graphs - transients - later } else { 0.0 };
        Self { graphs, transients, later, margin, own_margin }
    }

    fn sum(&self) -> f64 {
        self.graphs + self.transients + self.later
    }
}

struct Card<'a> {
    engines: &'a [Figures],
    needs: Vec<Needs>,
    free: f64,
    /// What is left for all the pools.
    room: f64,
}

impl<'a> Card<'a> {
    fn new(engines: &'a [Figures]) -> Self {
        let free = engines.first().map_or(0.0, |first| real(first.free));
        let with = |share: f64| {
            let needs: Vec<_> = engines.iter().map(|one| Needs::of(one, share, free)).collect();
            let fixed: f64 = engines.iter().map(|one| real(one.gap + one.weights)).sum();
            let room = free - fixed - needs.iter().map(Needs::sum).sum::<f64>();
            Self { engines, needs, free, room }
        };
        // One that profiles itself makes room for its graphs and transients, whatever they are.
        if matches!(engines, [only] if only.family.profiles()) {
            return with(0.0);
        }
        // A mere assumption may take two thirds of the room, and so never rules out every setting.
        let (known, usual) = (with(0.0).room, with(1.0).room);
        with((known * 2.0 / 3.0 / (known - usual).max(1.0)).clamp(0.0, 1.0))
    }

    /// Starts the engines in turn. `pool` gives the size of each one's pool.
    fn start(&self, mut pool: impl FnMut(usize, Model<'a>) -> f64) {
        let mut free = self.free;
        for (index, (figures, needs)) in self.engines.iter().zip(&self.needs).enumerate() {
            free -= real(figures.gap);
            let model = Model { figures, free, needed: needs.sum() + self.others(index) };
            free -= real(figures.weights) + pool(index, model) + needs.graphs + needs.later;
        }
    }

    /// What the other engines will take after this one has made its pool.
    fn others(&self, index: usize) -> f64 {
        let earlier = self.needs[..index].iter().map(|needs| needs.transients);
        let later = self.engines.iter().zip(&self.needs).skip(index + 1);
        earlier.chain(later.map(|(one, needs)| real(one.gap + one.weights) + needs.sum())).sum()
    }

    /// The largest of the engines' own margins, if it leaves a twentieth of the room for the pools.
    fn own_margin(&self) -> Option<f64> {
        let margin = self.needs.iter().map(|needs| needs.own_margin).fold(0.0, f64::max);
        (margin <= self.room * 0.95).then_some(margin)
    }

    fn margin(&self) -> f64 {
        let ours = self.needs.iter().map(|needs| needs.margin).fold(0.0, f64::max);
        let half = self.room / 2.0;
        self.own_margin().map_or(half, |own| own.max(ours.min(half)))
    }

    /// Each gets an equal pool. Either all have a setting, or none has.
    fn recommend(&self) -> Option<Vec<f64>> {
        let share = (self.room - self.margin()) / self.engines.len() as f64;
        let mut chosen = Vec::new();
        self.start(|_, model| {
            let fitting: Vec<_> = settings().filter(|f| model.at(*f).fits).collect();
            let within = || fitting.iter().rev().filter(|f| model.kv(**f) <= share);
            let is_round = |f: &&f64| (**f * 1000.0).round() % 10.0 == 0.0;
            let round = within().find(is_round).filter(|f| model.kv(**f) >= share / 2.0);
            // With the card to itself, the extensible cache keeps a margin of its own.
            let is_self_sizing = model.figures.is_extensible() && self.engines.len() == 1;
            let whole_card = fitting.last().filter(|f| is_self_sizing && **f == 1.0);
            let best = whole_card.or(round).or(within().next()).or(fitting.first()).copied();
            chosen.push(best);
            best.map_or(0.0, |fraction| model.kv(fraction))
        });
        chosen.into_iter().collect()
    }

    fn budget(&self, index: usize, model: Model, plan: Option<&[f64]>) -> Budget {
        let (figures, needs) = (model.figures, &self.needs[index]);
        let recommended = plan.map(|plan| plan[index]);
        let lowest = settings().find(|fraction| model.boots(*fraction));
        let highest = settings().rfind(|fraction| model.at(*fraction).fits);
        let (fraction, fraction_source) = figures
            .fraction
            .or(recommended.map(|fraction| (fraction, Source::Recommended)))
            .unwrap_or((figures.default_fraction().unwrap_or(1.0), Source::Default));
        let terms = [
            (needs.graphs, "graphs"),
            (needs.transients, "transients"),
            (needs.later, "other"),
            (self.others(index), "for the other engines"),
        ];
        let terms = terms.iter().enumerate().filter(|(at, (bytes, _))| *at < 2 || *bytes > 0.0);
        let terms: Vec<_> =
            terms.map(|(_, (bytes, what))| format!("{} {what}", signed(*bytes))).collect();
        let mut arithmetic = model.sums(fraction);
        arithmetic.push(format!("needed slack = {} = {}", terms.join(" + "), signed(model.needed)));
        arithmetic.extend(model.bounds(lowest, highest).into_iter().flatten());
        arithmetic.extend(recommended.map(|fraction| {
            let equal = if self.engines.len() > 1 { ", with equal pools" } else { "" };
            let (margin, fraction) = (signed(self.margin()), Fraction(fraction));
            format!("recommended = the highest that keeps {margin} more free{equal} = {fraction}")
        }));
        let unknown = [
            (figures.graphs, needs.graphs, "graphs"),
            (figures.transients, needs.transients, "transients"),
        ];
        let unknown = unknown.into_iter().filter(|(known, ..)| known.is_none() && plan.is_some());
        let assumed = unknown.map(|(_, bytes, what)| match whole(bytes) {
            Bytes::ZERO => {
                format!("Its {what} will come out of the KV cache; --{what} gives them.")
            }
            bytes => format!("{bytes} is allowed for {what}; --{what} gives the real figure."),
        });
        let is_unsure = figures.family == Family::Vllm && figures.least_kv.is_none();
        let longest = (is_unsure && figures.pool.is_some()).then(|| LONGEST_REQUEST.to_owned());
        let mut budget = Budget {
            engine: figures.family,
            option: figures.family.option(),
            current: model.at(fraction),
            fraction_source,
            min_fraction: lowest,
            max_fraction: highest,
            recommended_fraction: recommended,
            shortfall_bytes: plan.is_none().then(|| whole(real(figures.own_margin()) - self.room)),
            free_before_load_bytes: whole(model.free),
            weights_bytes: figures.weights,
            needed_slack_bytes: whole(model.needed),
            has_extensible_kv_cache: figures.is_extensible(),
            advice: String::new(),
            arithmetic,
            assumptions: figures
                .assumptions
                .iter()
                .cloned()
                .chain(assumed)
                .chain(longest)
                .collect(),
            table: table(model, [lowest, recommended, highest, Some(fraction)]),
        };
        let company = self.engines.iter().zip(plan.unwrap_or_default()).enumerate();
        let company = company.filter(|(other, _)| *other != index);
        let company: Vec<_> = company.map(|(_, (other, at))| (other.family, *at)).collect();
        let keeps_own_margin = self.own_margin().is_some();
        budget.advice = advice::of(&budget, model, self.engines.len(), &company, keeps_own_margin);
        budget
    }
}

/// Those settings, and a round one beyond each end of the range.
fn table(model: Model, marked: [Option<f64>; 4]) -> Vec<super::budget::Setting> {
    let [lowest, _, highest, _] = marked;
    let below = lowest.map(|fraction| ((fraction * 20.0).ceil() - 1.0) / 20.0);
    let above = highest.map(|fraction| ((fraction * 20.0).floor() + 1.0) / 20.0);
    let mut rows: Vec<_> = marked.into_iter().chain([below, above]).flatten().collect();
    rows.retain(|fraction| *fraction > 0.0 && *fraction <= 1.0);
    rows.sort_by(f64::total_cmp);
    rows.dedup();
    rows.into_iter().map(|fraction| model.at(fraction)).collect()
}

/// Each one's range is what the engines before it leave at their own settings.
pub fn budgets(engines: &[Figures]) -> Vec<Budget> {
    let card = Card::new(engines);
    let (plan, mut budgets) = (card.recommend(), Vec::new());
    card.start(|index, model| {
        let budget = card.budget(index, model, plan.as_deref());
        let pool = model.figures.pool.unwrap_or(budget.current.kv_bytes);
        budgets.push(budget);
        real(pool)
    });
    budgets
}
