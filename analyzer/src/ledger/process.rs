//! One traced program, and its running totals.

use std::collections::BTreeMap;

use gputrace_format::{Kind, Overhead, Start, Time, procfs};

use super::kin::Kin;
use super::stacks::Definitions;
use super::{DeviceId, Facts, Identity, Nature, Owner, SiteId, SpanId, StackRef, Torch};
use super::{contexts, counted, pools, references, tensors};
use crate::units::Bytes;

#[derive(Default)]
pub struct Process {
    pub start: Start,
    pub name: String,
    pub arguments: Vec<String>,
    /// Its version, and whether its frames could be read.
    pub python: Option<(String, bool)>,
    pub is_collector: bool,
    /// When its log began, and the last time that it is known to have lived.
    pub first_seen: Time,
    pub last_seen: Time,
    /// When it was known to have ended.
    pub ended: Option<Time>,
    /// Its log does not tell the rest, so what it held is of unknown fate.
    pub lost: bool,
    pub started_by: Option<Owner>,
    pub kin: Kin,
    pub tally: Tally,
    pub calls: Calls,
    pub tensors: tensors::Tensors,
    /// The time of its last record about memory.
    pub last_change: Time,
    pub(super) exec_began: Option<Time>,
    pub(super) ordinals: Vec<DeviceId>,
    pub(super) acquaintance: super::acquaintance::Acquaintance,
    pub(super) definitions: Definitions,
    pub(super) references: references::References,
    pub(super) contexts: contexts::Contexts,
    pub(super) pools: pools::Pools,
    pub(super) counts: counted::Counts,
}

/// What a process has made and not freed. It stands still when the process ends.
#[derive(Default)]
pub struct Tally {
    pub held: Bytes,
    pub peak: Bytes,
    /// How many times the peak has risen.
    rises: u64,
    pub devices: BTreeMap<DeviceId, DeviceTally>,
    pub host: Bytes,
    /// Other processes' and other APIs' memory that it has opened.
    pub imported: Bytes,
    /// `None` is the host.
    pub sites: BTreeMap<(SiteId, Option<DeviceId>), SiteTally>,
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

#[derive(Default)]
pub struct SiteTally {
    pub held: Bytes,
    pub live: u64,
    pub made: u64,
    /// What was never freed, but went with its context.
    pub dropped: Bytes,
    /// The largest allocation's.
    pub stack: StackRef,
    pub thread: u32,
    pub first: Time,
    largest: Bytes,
    /// `held` as it was at the process's peak number `rises`.
    at_peak: Bytes,
    rises: u64,
}

/// Calls that leave no block, grouped by where they were made.
#[derive(Default)]
pub struct Calls {
    pub overheads: BTreeMap<(Overhead, Whence), Repeated<()>>,
    /// By call, result and whether its pool tries again, with the largest size asked for.
    pub failures: BTreeMap<(String, i32, bool, Whence), Repeated<Bytes>>,
    /// With the last free and total bytes that the program was told.
    pub queries: BTreeMap<Whence, Repeated<(Bytes, Bytes)>>,
}

pub type Whence = (Option<DeviceId>, Option<SpanId>, SiteId);

#[derive(Default)]
pub struct Repeated<T> {
    pub count: u64,
    pub stack: StackRef,
    pub figures: T,
}

impl Process {
    pub fn identity(&self) -> Identity {
        (self.start.domain, self.start.key)
    }

    /// Itself, then its ancestors.
    pub fn line(&self) -> impl Iterator<Item = Identity> + '_ {
        let ancestors =
            self.start.ancestors.iter().map(|ancestor| (self.start.domain, ancestor.key));
        std::iter::once(self.identity()).chain(ancestors)
    }

    pub(super) fn retitle(&mut self, name: String, arguments: Vec<String>) {
        self.name = procfs::display_name(name, &arguments);
        self.arguments = arguments;
    }
}

impl Tally {
    pub fn at_peak(&self, site: &SiteTally) -> Bytes {
        if site.rises == self.rises { site.at_peak } else { site.held }
    }

    /// Counts a block in, or out.
    pub(super) fn change(&mut self, facts: &Facts, site: SiteId, adding: bool) {
        let step = |total: &mut Bytes| *total = total.moved(facts.bytes, adding);
        let count =
            |count: &mut u64| *count = count.saturating_add_signed(if adding { 1 } else { -1 });
        let kind = match (facts.nature, facts.device) {
            (Nature::Allocation(kind), _) => kind,
            (Nature::Tensor, _) => Kind::Plain,
            (Nature::Cache, Some(device)) => {
                let device = self.devices.entry(device).or_default();
                device.cache_stack = facts.stack;
                return step(&mut device.cached);
            }
            (Nature::Context, Some(device)) => {
                return count(&mut self.devices.entry(device).or_default().contexts);
            }
            (Nature::External, _) => return step(&mut self.imported),
            _ => return,
        };
        let site = self.sites.entry((site, facts.device)).or_default();
        if site.rises != self.rises {
            (site.at_peak, site.rises) = (site.held, self.rises);
        }
        step(&mut site.held);
        count(&mut site.live);
        if adding {
            site.first = if site.made == 0 { facts.born } else { site.first };
            site.made += 1;
            if facts.bytes > site.largest {
                (site.largest, site.stack, site.thread) = (facts.bytes, facts.stack, facts.thread);
            }
        }
        let Some(device) = facts.device else { return step(&mut self.host) };
        let device = self.devices.entry(device).or_default();
        step(&mut device.held);
        device.peak = device.peak.max(device.held);
        if kind == Kind::Managed {
            step(&mut device.managed);
        }
        step(&mut self.held);
        if self.held > self.peak {
            (self.peak, self.rises) = (self.held, self.rises + 1);
        }
    }
}

impl DeviceTally {
    /// What its pools, the driver's and PyTorch's, have reserved and are not using.
    pub fn idle(&self, tensors_are_visible: bool) -> Bytes {
        self.cached
            + if tensors_are_visible {
                self.torch.reserved - self.torch.allocated
            } else {
                Bytes::ZERO
            }
    }
}

impl std::fmt::Display for Process {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "pid {} ({})", self.start.key.pid, self.name)
    }
}
