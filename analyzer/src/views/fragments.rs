//! Large segments of PyTorch's cache that small tensors keep from going back to the GPU.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use super::repeats::Repeats;
use crate::ledger::{DeviceId, Ledger, Leftover, Notice, ProcessId, StackRef, View};
use crate::units::Bytes;

/// A segment is worth showing if its tensors use at most a quarter of it, and this much is idle.
const PINNED: Bytes = Bytes(16 << 20);
const MAX_FRAGMENTS: usize = 10;

#[derive(Default)]
pub struct Fragments {
    /// The worst that was seen in each process: at a test's end, a failure or the process's end.
    worst: BTreeMap<ProcessId, Vec<Fragment>>,
    repeats: Repeats,
}

#[derive(Clone, Debug)]
pub struct Fragment {
    pub device: Option<DeviceId>,
    pub segment: Bytes,
    pub idle: Bytes,
    pub tensors: Vec<(Bytes, StackRef)>,
}

fn is_pinned((segment, idle): (Bytes, Bytes)) -> bool {
    idle >= PINNED && idle < segment && (segment - idle).0 <= segment.0 / 4
}

/// The size of a tensor's segment and its idle part, if the tensor pins much more than it uses.
pub fn pinned_by(leftover: &Leftover) -> Option<(Bytes, Bytes)> {
    leftover.segment.filter(|segment| is_pinned(*segment))
}

impl Fragments {
    /// The process's segments as they are now, unless they have been worse.
    pub fn worst(&self, ledger: &Ledger, process: ProcessId) -> Vec<Fragment> {
        let large = ledger.blocks.segments(process).filter(|segment| segment.bytes > PINNED);
        let fragments = large.filter_map(|segment| {
            let idle = ledger.blocks[process].tensors.idle(segment);
            is_pinned((segment.bytes, idle)).then(|| {
                let tensors = ledger.blocks.tensors_in(segment).map(|it| (it.bytes, it.stack));
                let tensors = tensors.collect();
                Fragment { device: segment.device, segment: segment.bytes, idle, tensors }
            })
        });
        let mut fragments: Vec<_> = fragments.collect();
        fragments.sort_by_key(|fragment| Reverse(fragment.idle));
        fragments.truncate(MAX_FRAGMENTS);
        let idle = |all: &[Fragment]| all.iter().map(|fragment| fragment.idle).sum::<Bytes>();
        let worse = self.worst.get(&process).filter(|earlier| idle(earlier) >= idle(&fragments));
        worse.cloned().unwrap_or(fragments)
    }

    fn look(&mut self, ledger: &Ledger, process: ProcessId) {
        if ledger.blocks[process].tensors.are_visible() {
            self.worst.insert(process, self.worst(ledger, process));
        }
    }
}

impl View for Fragments {
    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        match notice {
            Notice::ProcessEnding(process) => self.look(ledger, *process),
            Notice::Failure(failed) if self.repeats.is_fresh_shortage(failed) => {
                self.look(ledger, failed.call.process)
            }
            Notice::SpanEnded(span) => {
                let leftovers = ledger.scopes[*span].leftovers.iter();
                let pinning = leftovers.filter(|leftover| pinned_by(leftover).is_some());
                let processes: BTreeSet<_> = pinning.map(|it| it.info.process).collect();
                processes.into_iter().for_each(|process| self.look(ledger, process));
            }
            _ => {}
        }
    }
}
