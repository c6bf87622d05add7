//! Running totals of blocks: for a GPU, and for what a process has made.

use gputrace_format::Time;

use super::{BlockInfo, BlockKind};
use crate::ledger::{DeviceId, IdMap, PerDevice, SiteId, StackRef};
use crate::units::Bytes;

/// PyTorch's own two figures.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Torch {
    pub allocated: Bytes,
    pub reserved: Bytes,
}

/// The allocations of all of the run's processes on one GPU.
#[derive(Clone, Copy, Default)]
pub struct CardTally {
    pub held: Bytes,
    pub peak: Bytes,
    /// The part of `held` that may be in the host's memory for now.
    pub managed: Bytes,
    pub torch: Torch,
}

/// What a process has made and not freed. The tally stands still when the process ends.
#[derive(Clone, Default)]
pub struct Tally {
    pub held: Bytes,
    pub peak: Bytes,
    /// How many times the peak has risen.
    rises: u64,
    pub devices: IdMap<DeviceId, DeviceTally>,
    pub host: Bytes,
    /// Other processes' and other APIs' memory that the process has opened.
    pub imported: Bytes,
    pub(super) sites: PerDevice<SiteId, SiteTally>,
}

#[derive(Clone, Copy, Default)]
pub struct DeviceTally {
    pub held: Bytes,
    pub peak: Bytes,
    pub managed: Bytes,
    pub cached: Bytes,
    /// An allocation that made a pool take what it now caches.
    pub cache_stack: StackRef,
    pub contexts: u64,
    pub torch: Torch,
    pub torch_peak: Torch,
}

#[derive(Clone, Default)]
pub struct SiteTally {
    pub held: Bytes,
    pub live: u64,
    pub made: u64,
    /// What was never freed, but went with its context.
    pub dropped: Bytes,
    /// The stack and the thread of the largest allocation.
    pub stack: StackRef,
    pub thread: u32,
    pub first: Time,
    largest: Bytes,
    /// `held` as it was at the process's peak number `rises`.
    at_peak: Bytes,
    rises: u64,
}

impl Torch {
    #[inline(always)]
    pub(super) fn change(&mut self, info: &BlockInfo, adds: bool) {
        if info.torch.allocated {
            self.allocated = self.allocated.moved(info.bytes, adds);
        }
        if info.torch.reserved {
            self.reserved = self.reserved.moved(info.bytes, adds);
        }
    }

    #[inline]
    pub(in crate::ledger) fn passes(self, peak: Self) -> bool {
        self.allocated > peak.allocated || self.reserved > peak.reserved
    }

    #[inline]
    pub(in crate::ledger) fn raise(&mut self, now: Self) {
        self.allocated.raise_to(now.allocated);
        self.reserved.raise_to(now.reserved);
    }
}

impl CardTally {
    /// The allocations that are surely in the GPU's memory.
    #[inline]
    pub fn resident(&self) -> Bytes {
        self.held - self.managed
    }

    #[inline(always)]
    pub(super) fn change(&mut self, info: &BlockInfo, adds: bool) {
        self.torch.change(info, adds);
        if info.allocated_on().is_some() {
            self.held = self.held.moved(info.bytes, adds);
            self.peak.raise_to(self.held);
            if info.is_managed() {
                self.managed = self.managed.moved(info.bytes, adds);
            }
        }
    }
}

impl Tally {
    /// Each site's totals with its device, in the order in which the run first met the sites.
    pub fn sites(&self) -> impl Iterator<Item = (Option<DeviceId>, &SiteTally)> {
        let mut sites: Vec<_> = self.sites.iter().collect();
        sites.sort_unstable_by_key(|(key, _)| **key);
        sites.into_iter().map(|((_, device), site)| (*device, site))
    }

    /// How many blocks the process has ever made.
    pub(super) fn made(&self) -> u64 {
        self.sites.values().fold(0, |sum, site| sum.saturating_add(site.made))
    }

    pub fn at_peak(&self, site: &SiteTally) -> Bytes {
        if site.rises == self.rises { site.at_peak } else { site.held }
    }

    /// Counts a block in, or out.
    #[inline(always)]
    pub(super) fn change(&mut self, info: &BlockInfo, site: SiteId, adds: bool) {
        let step = |total: &mut Bytes| *total = total.moved(info.bytes, adds);
        let count =
            |count: &mut u64| *count = count.saturating_add_signed(if adds { 1 } else { -1 });
        match (info.kind, info.device) {
            (BlockKind::Allocation(_) | BlockKind::Tensor, _) => {}
            (BlockKind::Cache, Some(device)) => {
                let device = self.devices.or_default(device);
                device.cache_stack = info.stack;
                return step(&mut device.cached);
            }
            (BlockKind::Context, Some(device)) => {
                return count(&mut self.devices.or_default(device).contexts);
            }
            (BlockKind::External, _) => return step(&mut self.imported),
            _ => return,
        }
        let site = self.sites.or_default(site, info.device);
        if site.rises != self.rises {
            (site.at_peak, site.rises) = (site.held, self.rises);
        }
        step(&mut site.held);
        count(&mut site.live);
        if adds {
            if site.made == 0 {
                site.first = info.born;
            }
            site.made = site.made.saturating_add(1);
            if info.bytes > site.largest {
                (site.largest, site.stack, site.thread) = (info.bytes, info.stack, info.thread);
            }
        }
        let Some(device) = info.device else { return step(&mut self.host) };
        let device = self.devices.or_default(device);
        step(&mut device.held);
        device.peak.raise_to(device.held);
        if info.is_managed() {
            step(&mut device.managed);
        }
        step(&mut self.held);
        if adds && self.held > self.peak {
            (self.peak, self.rises) = (self.held, self.rises + 1);
        }
    }
}

impl DeviceTally {
    /// What the process's allocations and caches surely take of the GPU's memory.
    pub fn resident(&self) -> Bytes {
        self.held - self.managed + self.cached
    }

    /// What the process's pools, the driver's and PyTorch's, have reserved and are not using.
    pub fn idle(&self, tensors_are_visible: bool) -> Bytes {
        let torch = self.torch.reserved - self.torch.allocated;
        self.cached + if tensors_are_visible { torch } else { Bytes::ZERO }
    }
}
