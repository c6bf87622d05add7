//! What must be the same in the events that were written and in those that are read.

use std::collections::BTreeMap;

use gputrace_format::{Memory, StackId, Time};

/// Each live tensor by its address, with its bytes, device, stack and the span that made it.
pub type Held = BTreeMap<u64, (u64, u32, StackId, usize)>;

/// All that a ledger takes from tensor events.
#[derive(Default, Debug, PartialEq)]
pub struct Figures {
    pub held: Held,
    at_boundaries: Vec<Held>,
    at_peak: (u64, Held),
    /// For each span: each device's peak, and the peak of all that was made in the last three spans.
    peaks: BTreeMap<(usize, Option<u32>), u64>,
    /// By stack and device: the count, the first's time and the largest.
    pub sites: BTreeMap<(StackId, u32), (u64, Time, u64)>,
}

impl Figures {
    pub fn of(events: &[(Time, Memory)], boundaries: &[Time]) -> Self {
        let mut figures = Self::default();
        for (time, memory) in events {
            while boundaries.get(figures.at_boundaries.len()).is_some_and(|at| at < time) {
                figures.at_boundaries.push(figures.held.clone());
            }
            figures.apply(*time, memory);
        }
        figures.at_boundaries.resize(boundaries.len(), figures.held.clone());
        figures
    }

    fn apply(&mut self, time: Time, memory: &Memory) {
        match *memory {
            Memory::Tensor { address, bytes, device, origin } => {
                let span = self.at_boundaries.len();
                let before = self.held.insert(address, (bytes, device.0, origin.stack, span));
                assert_eq!(before, None, "a free is missing");
                let site = self.sites.entry((origin.stack, device.0)).or_insert((0, time, 0));
                (site.0, site.2) = (site.0 + 1, site.2.max(bytes));
                let [mut all, mut on_device, mut own] = [0; 3];
                for (bytes, on, _, made_in) in self.held.values() {
                    all += bytes;
                    on_device += bytes * u64::from(*on == device.0);
                    own += bytes * u64::from(made_in + 3 > span);
                }
                for (gauge, now) in [(Some(device.0), on_device), (None, own)] {
                    let peak = self.peaks.entry((span, gauge)).or_default();
                    *peak = now.max(*peak);
                }
                if all > self.at_peak.0 {
                    self.at_peak = (all, self.held.clone());
                }
            }
            Memory::TensorEnd { address } => drop(self.held.remove(&address)),
            Memory::Folded { count, device, origin } => {
                self.sites.get_mut(&(origin.stack, device.0)).unwrap().0 += count;
            }
            _ => unreachable!(),
        }
    }
}
