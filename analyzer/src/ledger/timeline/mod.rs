//! Each card's memory over time, in a bounded number of points.

mod chart;
mod stays;

use super::{DeviceId, Facts, Ledger, Nature, ProcessId};
pub use chart::Chart;
pub use stays::Stay;

#[derive(Default)]
pub struct Timeline {
    /// By `DeviceId`.
    cards: Vec<Card>,
    stays: stays::Stays,
}

/// Its three charts have the same tracks: one for each process that has used the card.
#[derive(Default)]
pub struct Card {
    pub allocated: Chart,
    /// What the driver's pools had reserved and were not using.
    pub cached: Chart,
    pub tensors: Chart,
    /// By track.
    pub processes: Vec<ProcessId>,
    /// By `ProcessId`.
    tracks: Vec<Option<u32>>,
}

fn grown<T: Default>(items: &mut Vec<T>, index: usize) -> &mut T {
    if items.len() <= index {
        items.resize_with(index + 1, T::default);
    }
    &mut items[index]
}

impl Card {
    #[inline]
    fn track(&mut self, process: ProcessId) -> usize {
        *grown(&mut self.tracks, process.into()).get_or_insert_with(|| {
            self.processes.push(process);
            self.cached.add_track();
            self.tensors.add_track();
            self.allocated.add_track() as u32
        }) as usize
    }
}

impl Timeline {
    /// Keeps the card's present state exact, however much its charts are thinned.
    pub(super) fn pin(&mut self, device: DeviceId) {
        let Card { allocated, cached, tensors, .. } = grown(&mut self.cards, device.into());
        [allocated, cached, tensors].into_iter().for_each(Chart::pin);
    }

    pub fn card(&self, device: DeviceId) -> Option<&Card> {
        self.cards.get(usize::from(device))
    }
}

impl Ledger {
    /// Call once a block is counted in or out of its card's totals.
    #[inline]
    pub(super) fn count_in_timeline(&mut self, facts: &Facts, adding: bool) {
        let Some(device) = facts.device else { return };
        let card = grown(&mut self.timeline.cards, device.into());
        let track = card.track(facts.process);
        if facts.torch.allocated {
            card.tensors.step(self.now, track, facts.bytes, adding);
        }
        match facts.nature {
            Nature::Allocation(_) => card.allocated.step(self.now, track, facts.bytes, adding),
            Nature::Tensor => {}
            Nature::Cache => return card.cached.step(self.now, track, facts.bytes, adding),
            _ => return,
        }
        if !adding {
            self.timeline.stays.offer(facts, device, self.now, true);
        }
    }

    /// The largest, of those that are over and those that are not.
    pub fn stays(&self) -> Vec<Stay> {
        let mut stays = self.timeline.stays.clone();
        for facts in self.blocks.all.values().filter(|block| !block.settled).map(|b| &b.facts) {
            if let (Some(device), Nature::Allocation(_) | Nature::Tensor) =
                (facts.device, facts.nature)
            {
                stays.offer(facts, device, self.now, false);
            }
        }
        stays.largest()
    }
}
