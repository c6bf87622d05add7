//! Chooses among a collector's samples. One is kept only at an instant at which all that was held is
//! kept too, since it is set against the ledger.

use std::collections::VecDeque;
use std::time::Duration;

use foldhash::HashMap;
use gputrace_format::{CardSample, Time};

use super::instants::{Instant, Instants, Peak};
use crate::ledger::{DeviceId, ProcessId};
use crate::units::Bytes;
use crate::views::samples::{LAPSE, Samples};

/// A process's overhead is known from two samples that are at most this far apart, as a rule.
const RECENT: Duration = Duration::from_millis(300);

#[derive(Default)]
pub struct SampleChoice {
    /// Never fewer than the last two.
    recent: VecDeque<Instant>,
    /// Each card's.
    fullest: HashMap<[u8; 16], Peak>,
    /// Each process's largest overhead, and the samples that showed it.
    overheads: HashMap<(ProcessId, DeviceId), (Bytes, Vec<Instant>)>,
    follows_landmark: bool,
    /// Samples were left out since the last, so the time between the two is no lapse.
    has_skipped: bool,
}

impl SampleChoice {
    /// `view` has taken in the sample.
    pub fn note(
        &mut self,
        instants: &mut Instants,
        view: &Samples,
        (began, cards): (Time, &[CardSample]),
        now: Instant,
    ) {
        let before = self.recent.back().copied().filter(|_| !self.has_skipped);
        let lapsed = before.filter(|before| began.since(before.time) > LAPSE);
        if lapsed.inspect(|before| instants.fix(*before)).is_some() || self.follows_landmark {
            instants.fix(now);
        }
        (self.follows_landmark, self.has_skipped) = (false, false);
        self.recent.push_back(now);
        while self.recent.len() > 2 && now.time.since(self.recent[0].time) > RECENT {
            self.recent.pop_front();
        }
        instants.note_sample(cards.iter().map(|card| card.used).fold(0, u64::saturating_add), now);
        for card in cards {
            self.fullest.entry(card.uuid).or_default().raise(card.used, now);
        }
        for (key, bytes) in &view.overheads {
            if self.overheads.get(key).is_none_or(|(most, _)| bytes > most) {
                self.overheads.insert(*key, (*bytes, self.recent.iter().copied().collect()));
            }
        }
    }

    pub fn note_skipped(&mut self) {
        self.has_skipped = true;
    }

    /// The samples on either side of a landmark show who else was on the card.
    pub fn landmark(&mut self, instants: &mut Instants) {
        self.recent.back().inspect(|before| instants.fix(**before));
        self.follows_landmark = true;
    }

    pub fn all(&self) -> impl Iterator<Item = Instant> {
        let overheads = self.overheads.values().flat_map(|(_, samples)| samples);
        let fullest = self.fullest.values().filter_map(Peak::instant);
        self.recent.iter().chain(overheads).copied().chain(fullest)
    }
}
