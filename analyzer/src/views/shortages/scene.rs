//! Who holds a card at one instant, in a bounded number of entries.

use std::cmp::Reverse;

use foldhash::HashMap;
use gputrace_format::{Phase, Time};

use super::{Layout, earlier_call};
use crate::ledger::{
    Block, BlockKind, DeviceId, Ledger, NameId, Owner, ProcessId, SpanId, StackRef,
};
use crate::ledger::{BlockInfo, Call, Composition};
use crate::units::Bytes;

/// This many holdings keep their site, and as many more their span.
const DETAILED: usize = 24;

#[derive(Clone, Debug, Default)]
pub struct Scene {
    pub at: Time,
    pub free: Bytes,
    /// The driver gave `free`.
    pub is_measured: bool,
    /// Whose each is, and where it was made.
    pub contexts: Vec<(ProcessId, StackRef)>,
    /// From the largest down.
    pub holdings: Vec<Holding>,
    /// The processes that have a context or memory on the other cards.
    pub elsewhere: Vec<Presence>,
    /// PyTorch's cache and tensors in the process that failed, where its tensors are seen.
    pub layout: Option<Layout>,
    pub composition: Composition,
}

#[derive(Clone, Copy, Debug)]
pub struct Presence {
    pub process: ProcessId,
    pub device: DeviceId,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug)]
pub struct Holding {
    pub process: ProcessId,
    /// Another process, if that one shared it and has let go.
    pub maker: ProcessId,
    pub usage: Use,
    /// For a cache, whatever started its process. `None` too for many small spans together.
    pub span: Option<SpanId>,
    pub fixture: Option<NameId>,
    pub is_from_setup: bool,
    /// Its span had run to its end.
    pub is_left: bool,
    pub is_shared: bool,
    /// It was made in a function that an earlier failure has ended.
    pub is_from_failed_call: bool,
    /// `None` for a cache, and for many small sites together.
    pub stack: Option<StackRef>,
    pub bytes: Bytes,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Use {
    Live,
    /// PyTorch's segments, where its tensors are not seen.
    Segments,
    /// The parts of PyTorch's segments that no tensor uses.
    TorchCache,
    DriverCache,
    /// Its process has ended, and no sample has yet shown that the card has it back.
    Returning,
}

impl Scene {
    /// `free` is the driver's figure, if it gave one.
    pub(super) fn of(ledger: &Ledger, device: DeviceId, free: Option<Bytes>) -> Self {
        Self::with(ledger, device, free, |_| false)
    }

    /// `earlier` are the failures that the process has had before. The host has an empty scene.
    pub(super) fn at_failure(
        ledger: &Ledger,
        call: &Call,
        free: Option<Bytes>,
        earlier: &[Call],
    ) -> Self {
        let Some(device) = call.device else { return Self::default() };
        let mut known = HashMap::default();
        let mut scene = Self::with(ledger, device, free, |info| {
            let first = earlier.get(earlier.partition_point(|failed| failed.at < info.born));
            first.filter(|it| (it.process, it.owner) == (info.process, call.owner)).is_some_and(
                |it| {
                    let has_left = || earlier_call::has_left(ledger, info.stack, it, call);
                    info.torch.allocated
                        && *known.entry((info.stack, it.at)).or_insert_with(has_left)
                },
            )
        });
        let own = ledger.blocks.made_by(call.process).filter(|info| info.device == call.device);
        for info in own.filter(|info| info.torch.allocated) {
            scene.composition[ledger.stacks[info.stack].purpose] += info.bytes;
        }
        let are_visible = ledger.blocks[call.process].tensors.are_visible();
        Self { layout: are_visible.then(|| Layout::of(ledger, call.process, device)), ..scene }
    }

    fn with(
        ledger: &Ledger,
        device: DeviceId,
        free: Option<Bytes>,
        mut is_from_failed_call: impl FnMut(&BlockInfo) -> bool,
    ) -> Self {
        let there = ledger.blocks.live().filter(|(id, Block { info, .. })| {
            info.device == Some(device) && !ledger.blocks[info.process].tensors.is_unmapped(*id)
        });
        let blocks: Vec<_> = there.map(|(_, block)| block).collect();
        let contexts = blocks.iter().filter(|block| block.info.kind == BlockKind::Context);
        let held = blocks.iter().filter_map(|block| {
            let is_from_failed_call = is_from_failed_call(&block.info);
            Some(Holding { is_from_failed_call, ..Holding::of(ledger, block)? })
        });
        let mut holdings = merged(ledger, held);
        for (kept, has_span) in [(DETAILED, true), (2 * DETAILED, false)] {
            let rest = holdings.split_off(kept.min(holdings.len())).into_iter();
            let rest = rest.map(|holding| Holding {
                stack: None,
                span: holding.span.filter(|_| has_span || !holding.is_left),
                fixture: holding.fixture.filter(|_| has_span || !holding.is_left),
                ..holding
            });
            holdings.extend(merged(ledger, rest));
        }
        holdings.sort_by_key(|holding| Reverse(holding.bytes));
        let reckoned = ledger.devices[device].free_beside(ledger.blocks.card(device).resident());
        Self {
            at: ledger.now,
            free: free.unwrap_or(reckoned),
            is_measured: free.is_some(),
            contexts: contexts.map(|block| (block.info.process, block.info.stack)).collect(),
            holdings,
            elsewhere: presences(ledger).filter(|it| it.device != device).collect(),
            ..Self::default()
        }
    }
}

fn presences(ledger: &Ledger) -> impl Iterator<Item = Presence> {
    ledger.processes.living().flat_map(|(process, _)| {
        let cards = ledger.blocks[process].tally.devices.iter();
        let cards = cards.filter(|(_, tally)| tally.contexts > 0 || tally.held != Bytes::ZERO);
        cards.map(move |(device, tally)| Presence { process, device, bytes: tally.resident() })
    })
}

impl Holding {
    /// A holding of no span and no site.
    pub fn new(process: ProcessId, usage: Use, bytes: Bytes) -> Self {
        let (span, fixture, is_from_setup, is_left, is_shared, stack) = Default::default();
        let maker = process;
        Self {
            process,
            maker,
            usage,
            span,
            fixture,
            is_from_setup,
            is_left,
            is_shared,
            is_from_failed_call: false,
            stack,
            bytes,
        }
    }

    fn of(ledger: &Ledger, block: &Block) -> Option<Self> {
        let info = &block.info;
        let (maker, tensors) =
            (&ledger.processes[info.process], &ledger.blocks[info.process].tensors);
        let (usage, bytes) = match info.kind {
            _ if info.is_managed() => return None,
            _ if info.is_segment() && maker.ended.is_none() => match tensors.are_visible() {
                true => (Use::TorchCache, tensors.idle(info)),
                false => (Use::Segments, info.bytes),
            },
            BlockKind::Allocation(_) | BlockKind::Tensor => (Use::Live, info.bytes),
            BlockKind::Cache => (Use::DriverCache, info.bytes),
            BlockKind::Counted(_) | BlockKind::Context | BlockKind::External => return None,
        };
        let is_cache = matches!(usage, Use::TorchCache | Use::DriverCache);
        let owner = if is_cache { maker.started_by } else { info.owner };
        let process =
            block.living_holders(&ledger.processes).min_by_key(|id| *id != info.process)?;
        let stack = (!is_cache).then_some(info.stack);
        let holding = Self { maker: info.process, stack, ..Self::new(process, usage, bytes) };
        (bytes != Bytes::ZERO)
            .then(|| owner.map_or(holding, |owner| holding.owned_by(ledger, owner)))
    }

    fn owned_by(self, ledger: &Ledger, owner: Owner) -> Self {
        if owner.is_ambiguous {
            return Self { is_shared: true, ..self };
        }
        let (span, runner) = (&ledger.scopes[owner.span], ledger.scopes.runner_of_span(owner.span));
        Self {
            span: Some(owner.span),
            fixture: owner.fixture,
            is_from_setup: owner.phase == Phase::Setup,
            // An idle worker's last test stays open until the session ends.
            is_left: span.ended.is_some() || (span.finished && runner.is_pytest),
            ..self
        }
    }
}

/// One holding for each process, use, owner, site and purpose, from the largest down.
fn merged(ledger: &Ledger, holdings: impl Iterator<Item = Holding>) -> Vec<Holding> {
    let (mut merged, mut positions) = (Vec::<Holding>::new(), HashMap::default());
    for holding in holdings {
        let Holding { process, maker, usage, span, fixture, is_left, is_shared, .. } = holding;
        let site = holding.stack.map(|stack| &ledger.stacks[stack]).map(|stack| {
            (stack.site, stack.purpose, stack.forward.map(|forward| ledger.stacks[forward].site))
        });
        let site = (site, holding.is_from_failed_call);
        let key = (process, maker, usage, (span, fixture, is_left, is_shared), site);
        let position = *positions.entry(key).or_insert(merged.len());
        match merged.get_mut(position) {
            Some(known) => known.bytes += holding.bytes,
            None => merged.push(holding),
        }
    }
    merged.sort_by_key(|holding| Reverse(holding.bytes));
    merged
}
