//! Chooses the tensors that can be left out of a stretch of events.
//!
//! Leaving out a tensor with its free changes nothing at an instant when it did not live, and only
//! lowers the totals at the others. So one is kept if it lived at a change of epoch or at a peak.
//!
//! A test's own bytes are the total, less what is older than the test. While no older tensor is
//! freed, the two peak together. So the search for a peak starts afresh with each epoch, and with
//! each free of an earlier epoch's tensor.

use std::collections::HashMap;
use std::ops::Range;

use foldhash::fast::FixedState;

use super::cell::{Cell, TensorEvent};
use crate::{StackId, Time};

/// A tensor that lives this long is always kept.
const LONG_NANOS: u64 = 1_000_000_000;
/// Forgetting what is past this only keeps more.
const MAX_REMEMBERED: usize = 50_000;
const NEVER: u32 = u32::MAX;

#[derive(Default)]
pub struct Folder {
    epoch: u32,
    /// This epoch's live tensors, with the numbers and times of their allocations.
    young: HashMap<u64, (u64, Time), FixedState>,
    /// The process's total, and then each device's.
    gauges: Vec<Gauge>,
    /// Each stack's first tensor is kept, and any that is larger than those before it.
    largest: HashMap<(StackId, u8), u64, FixedState>,
}

#[derive(Clone)]
struct Gauge {
    /// Only its changes matter. It starts high, since a folder may begin where tensors live already.
    now: u64,
    most: u64,
    /// The event of this stretch that raised `most`.
    at: Option<usize>,
}

impl Folder {
    /// Which of the events are kept. Each stretch must follow the one before.
    pub fn choose(&mut self, numbers: Range<u64>, cell: impl Fn(u64) -> Cell) -> Vec<bool> {
        let length = (numbers.end - numbers.start) as usize;
        // For the allocation of a short-lived tensor, where its free is.
        let mut frees = vec![NEVER; length];
        let (mut is_peak, mut is_largest) = (vec![false; length], vec![false; length]);
        for (index, number) in numbers.clone().enumerate() {
            let Cell { event, time, epoch } = cell(number);
            if epoch != self.epoch || self.young.len() > MAX_REMEMBERED {
                (self.epoch, self.young) = (epoch, HashMap::default());
                self.start_afresh(&mut is_peak);
            }
            self.count(&event, index);
            if let Some(origin) = event.origin {
                self.young.insert(event.address, (number, time));
                is_largest[index] = self.is_largest(origin.stack, &event);
            } else if let Some((made, born)) = self.young.remove(&event.address) {
                if made >= numbers.start && time.0.saturating_sub(born.0) < LONG_NANOS {
                    frees[(made - numbers.start) as usize] = index as u32;
                }
            } else {
                self.start_afresh(&mut is_peak);
            }
        }
        self.mark_peaks(&mut is_peak);
        let (mut is_kept, mut next_peak) = (vec![true; length], usize::MAX);
        for (index, free) in frees.into_iter().enumerate().rev() {
            next_peak = if is_peak[index] { index } else { next_peak };
            if free != NEVER && !is_largest[index] && next_peak >= free as usize {
                (is_kept[index], is_kept[free as usize]) = (false, false);
            }
        }
        is_kept
    }

    fn count(&mut self, event: &TensorEvent, index: usize) {
        let own = 1 + usize::from(event.device);
        if self.gauges.len() <= own {
            self.gauges.resize(own + 1, Gauge { now: 1 << 62, most: 0, at: None });
        }
        for gauge in [0, own] {
            let gauge = &mut self.gauges[gauge];
            if event.origin.is_none() {
                gauge.now = gauge.now.saturating_sub(event.bytes);
            } else {
                gauge.now = gauge.now.saturating_add(event.bytes);
                if gauge.now > gauge.most {
                    (gauge.most, gauge.at) = (gauge.now, Some(index));
                }
            }
        }
    }

    fn is_largest(&mut self, stack: StackId, event: &TensorEvent) -> bool {
        if self.largest.len() > MAX_REMEMBERED {
            self.largest.clear();
        }
        let largest = self.largest.entry((stack, event.device)).or_default();
        std::mem::replace(largest, event.bytes.max(*largest)) < event.bytes
    }

    fn mark_peaks(&mut self, is_peak: &mut [bool]) {
        self.gauges
            .iter_mut()
            .filter_map(|gauge| gauge.at.take())
            .for_each(|at| is_peak[at] = true);
    }

    fn start_afresh(&mut self, is_peak: &mut [bool]) {
        self.mark_peaks(is_peak);
        self.gauges.iter_mut().for_each(|gauge| gauge.most = 0);
    }
}
