//! A report's leaks as a baseline.

use std::collections::{BTreeMap, BTreeSet};

use super::{Finding, Report};
use crate::rules::holder::are_alike;
use crate::rules::{Footprint, Reason};
use crate::settings::{Baseline, Known};
use crate::units::Bytes;

impl Finding {
    /// Whether it fails, or would without a baseline.
    pub(super) fn is_blamed(&self) -> bool {
        (self.is_left() && self.fails) || self.is(Reason::Baselined)
    }

    pub(super) fn is(&self, reason: Reason) -> bool {
        self.reason == reason.name()
    }
}

impl Report {
    pub(super) fn footprints(&self) -> impl Iterator<Item = (&Finding, &Footprint)> {
        self.findings.iter().filter_map(|finding| Some((finding, finding.footprint.as_ref()?)))
    }

    pub fn baseline(&self) -> Baseline {
        let blamed = self.footprints().filter(|(finding, _)| finding.is_blamed());
        let places: BTreeSet<_> = blamed.map(|(_, footprint)| footprint.place()).collect();
        let (mut entries, mut replacements) = (BTreeMap::new(), BTreeMap::<_, BTreeSet<_>>::new());
        for (finding, footprint) in self.footprints() {
            let Footprint { key, sizes, holder, span, .. } = footprint;
            let place = footprint.place();
            // In another order, the tests that passed at a failing place are the ones that fail.
            let is_at_failing_place = !place.is_empty() && places.contains(&place);
            if is_at_failing_place && finding.is(Reason::Replaced) {
                replacements.entry(place).or_default().extend(sizes.keys());
            } else if finding.is_blamed() || (is_at_failing_place && finding.is(Reason::Small)) {
                let entry = entries.entry((key, place.clone(), finding.run, span));
                let known = entry.or_insert_with(|| Known {
                    key: key.clone(),
                    bytes: Bytes::ZERO,
                    place,
                    block_sizes: BTreeSet::new(),
                    holder: holder.clone(),
                });
                known.bytes += finding.bytes;
                known.block_sizes.extend(sizes.keys().filter(|_| !known.place.is_empty()));
                known
                    .holder
                    .take_if(|known| !holder.as_ref().is_some_and(|it| are_alike(known, it)));
            }
        }
        for known in entries.values_mut() {
            known.block_sizes.append(&mut replacements.remove(&known.place).unwrap_or_default());
        }
        Baseline::new(entries.into_values().collect())
    }
}
