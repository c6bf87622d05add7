//! One ended span before the rules, and what they may ask of it.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use foldhash::HashMap;
use gputrace_format::Time;

use super::{Accepted, Reason, SCREENING, holder};
use crate::analysis::Analysis;
use crate::ledger::{Fate, Ledger, Leftover, PlaceId, Process, ProcessId, Runner, SiteId};
use crate::ledger::{Span, SpanId, SpanKind};
use crate::run::Sweep;
use crate::settings::Settings;

/// The suspects of the spans that have been asked for them. Each later span at a place asks again.
pub(super) type Screened<'a> = Rc<RefCell<HashMap<SpanId, Rc<[&'a Leftover]>>>>;

pub(super) struct Case<'a> {
    pub analysis: &'a Analysis,
    pub ledger: &'a Ledger,
    pub settings: &'a Settings,
    pub runner: &'a Runner,
    pub id: SpanId,
    pub span: &'a Span,
    pub ended: Time,
    screened: Screened<'a>,
    /// The gate explains each site once, by its largest block.
    explanations: OnceCell<HashMap<(ProcessId, SiteId), &'a str>>,
}

pub(super) struct Item<'a> {
    pub leftover: &'a Leftover,
    /// `None` once it is not worth listing.
    pub reason: Option<Reason>,
    /// Its holder may yet let go in time.
    pub is_undecided: bool,
    /// It replaced an earlier block, unless the gate finds that their holders differ.
    pub may_be_replacement: bool,
    pub accepted: Option<Accepted>,
}

impl Item<'_> {
    pub fn is_accused(&self) -> bool {
        self.reason.is_some_and(Reason::fails)
    }

    /// Whether it counts in its place's total.
    pub fn is_left(&self) -> bool {
        self.is_accused() || self.reason == Some(Reason::Replaced)
    }
}

impl<'a> Case<'a> {
    pub fn of(analysis: &'a Analysis, screened: Screened<'a>, id: SpanId) -> Option<Self> {
        let Analysis { ledger, policies, .. } = analysis;
        let span = &ledger.scopes[id];
        let (runner, ended) = (&ledger.scopes[span.runner], span.ended?);
        // Where a runner's log breaks off, its scopes only seem to end.
        if ledger.processes.lost_at(runner.identity).is_some_and(|lost| lost <= ended) {
            return None;
        }
        let (settings, explanations) = (policies.of(runner), OnceCell::new());
        Some(Self { analysis, ledger, settings, runner, id, span, ended, screened, explanations })
    }

    pub fn other(&self, id: SpanId) -> Option<Self> {
        Self::of(self.analysis, self.screened.clone(), id)
    }

    /// Applies the rules that say whether a block is this span's to answer for.
    pub fn screen(&self, leftovers: impl IntoIterator<Item = &'a Leftover>) -> Vec<Item<'a>> {
        let item = |leftover: &'a Leftover| {
            let reason = match leftover.fate {
                // The gate's verdict stands, whatever is lost later.
                Fate::Unknown(_) => self.runner.is_gated.then_some(Reason::Leak),
                Fate::Swept(Sweep::Garbage) => Some(Reason::Cycle),
                Fate::Swept(Sweep::Traceback) => Some(Reason::Traceback),
                Fate::Held | Fate::Released(_) => Some(Reason::Leak),
            };
            Item {
                leftover,
                reason,
                is_undecided: false,
                may_be_replacement: false,
                accepted: None,
            }
        };
        let mut items: Vec<_> = leftovers.into_iter().map(item).collect();
        SCREENING.iter().for_each(|rule| rule(self, &mut items));
        items
    }

    /// The span's own leftovers that it has to answer for.
    pub fn suspects(&self) -> impl Iterator<Item = &'a Leftover> + use<'a> {
        let known = self.screened.borrow().get(&self.id).cloned();
        let suspects = known.unwrap_or_else(|| {
            let items = self.screen(&self.span.leftovers).into_iter();
            let suspects: Rc<[_]> =
                items.filter(Item::is_accused).map(|item| item.leftover).collect();
            self.screened.borrow_mut().insert(self.id, suspects.clone());
            suspects
        });
        (0..suspects.len()).map(move |index| suspects[index])
    }

    /// The spans that may still have had something at the leftover's place, the latest first.
    pub fn earlier_at(&self, leftover: &Leftover) -> impl Iterator<Item = Self> {
        let holds = |id: &SpanId| {
            self.ledger.scopes[*id].leftovers.iter().any(|old| old.outlived(self.ended))
        };
        self.ledger
            .scopes
            .earlier_at(self.id, leftover)
            .filter(holds)
            .filter_map(|id| self.other(id))
    }

    /// The spans of its runner that had ended before it, and still had something at any place.
    pub fn all_earlier(&self) -> impl Iterator<Item = Self> {
        let spans = self.ledger.scopes.spans().filter(|(id, span)| {
            span.runner == self.span.runner
                && span.ended.is_some_and(|ended| (ended, *id) < (self.ended, self.id))
                && span.leftovers.iter().any(|old| old.outlived(self.ended))
        });
        spans.filter_map(|(id, _)| self.other(id))
    }

    /// Whether that many tests, this one included, each still had a block of which `counts` holds.
    pub fn is_habit(
        &self,
        leftover: &Leftover,
        tests: usize,
        counts: impl Fn(&Self, &Leftover) -> bool,
    ) -> bool {
        let has_one = |test: &Self| {
            test.span.kind == SpanKind::Test
                && test.span.leftovers.iter().any(|old| {
                    old.info.device == leftover.info.device
                        && old.outlived(self.ended)
                        && counts(test, old)
                })
        };
        self.span.kind == SpanKind::Test
            && leftover.standing.spans >= tests
            && self.earlier_at(leftover).filter(has_one).nth(tests - 2).is_some()
    }

    pub fn place_of(&self, leftover: &Leftover) -> PlaceId {
        self.ledger.stacks[leftover.info.stack].place
    }

    /// The expressions that the gate found to hold the leftover's site.
    pub fn holders_of(&self, leftover: &'a Leftover) -> Vec<&'a str> {
        self.explanation(leftover).map(holder::holders_in).unwrap_or_default()
    }

    /// `None` where no holder can be known. Where the gate could find one and has not, `Some(None)`:
    /// a rule that needs the holder then lets the leak stand, and the gate searches and asks again.
    pub fn sought_holder(&self, leftover: &'a Leftover) -> Option<Option<&'a str>> {
        match self.explanation(leftover) {
            Some(text) => holder::holders_in(text).first().map(|holder| Some(*holder)),
            None => (self.runner.is_gated && self.is_own(leftover)).then_some(None),
        }
    }

    fn explanation(&self, leftover: &'a Leftover) -> Option<&'a str> {
        let site_of =
            |Leftover { info, .. }: &Leftover| (info.process, self.ledger.stacks[info.stack].site);
        let by_site = self.explanations.get_or_init(|| {
            let all = self.span.leftovers.iter();
            all.filter_map(|it| Some((site_of(it), it.explanation.as_deref()?))).collect()
        });
        leftover.explanation.as_deref().or_else(|| by_site.get(&site_of(leftover)).copied())
    }

    pub fn maker(&self, leftover: &Leftover) -> &Process {
        &self.ledger.processes[leftover.info.process]
    }

    /// Whether the runner's own process holds it.
    pub fn is_own(&self, leftover: &Leftover) -> bool {
        leftover
            .holders
            .iter()
            .any(|holder| self.ledger.processes[*holder].identity() == self.runner.identity)
    }

    /// Whether its process was started by this span, which has ended and left it running.
    pub fn is_abandoned(&self, leftover: &Leftover) -> bool {
        let starter = self.maker(leftover).started_by.as_ref();
        !self.is_own(leftover) && starter.is_some_and(|starter| starter.span == self.id)
    }

    /// It may have, if the runner's log broke off: that log is where others' ends are recorded.
    pub fn went_before_session_end(&self, leftover: &Leftover) -> bool {
        match self.span.session_ended {
            Some(end) => leftover.release().is_some() && !leftover.outlived(end),
            None => {
                leftover.release().is_some()
                    || self.ledger.processes.lost_at(self.runner.identity).is_some()
            }
        }
    }
}

/// The items that no rule has excused yet.
pub(super) fn accused<'a, 'b>(items: &'b mut [Item<'a>]) -> impl Iterator<Item = &'b mut Item<'a>> {
    items.iter_mut().filter(|item| item.is_accused())
}
