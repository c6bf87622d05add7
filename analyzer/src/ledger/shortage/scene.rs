//! Who holds a card at one instant, in a bounded number of entries.

use std::cmp::Reverse;
use std::sync::Arc;

use foldhash::HashMap;
use gputrace_format::{Kind, Phase};

use crate::ledger::block::Block;
use crate::ledger::{DeviceId, Ledger, Nature, Owner, ProcessId, SpanId, StackRef};
use crate::units::Bytes;

/// This many holdings keep their site, and as many more their span.
const DETAILED: usize = 24;

#[derive(Clone, Debug, Default)]
pub struct Scene {
    pub free: Bytes,
    /// The driver gave `free`.
    pub is_measured: bool,
    pub contexts: u64,
    /// From the largest down.
    pub holdings: Vec<Holding>,
}

#[derive(Clone, Debug)]
pub struct Holding {
    pub process: ProcessId,
    /// Another process, if that one shared it and has let go.
    pub maker: ProcessId,
    pub usage: Use,
    /// For a cache, whatever started its process. `None` too for many small spans together.
    pub span: Option<SpanId>,
    pub fixture: Option<Arc<str>>,
    pub is_from_setup: bool,
    /// Its span had run to its end.
    pub is_left: bool,
    pub is_shared: bool,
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

impl Ledger {
    /// `free` is the driver's figure, if it gave one.
    pub(super) fn scene(&self, device: DeviceId, free: Option<Bytes>) -> Scene {
        let mut blocks: Vec<_> = self.blocks.all.iter().collect();
        blocks.retain(|(_, block)| !block.settled && block.facts.device == Some(device));
        // A report is the same each time that it is made.
        blocks.sort_unstable_by_key(|(id, _)| **id);
        let contexts = blocks.iter().filter(|(_, block)| block.facts.nature == Nature::Context);
        let held = blocks.iter().filter_map(|(_, block)| self.holding(block));
        let awaited = self.watch.returns.iter();
        let returning =
            awaited.filter(|((_, on), awaited)| *on == device && awaited.back.is_none());
        let returning = returning.map(|(&(process, _), awaited)| Holding {
            span: awaited.during,
            ..self.holding_of(process, Use::Returning, None, awaited.bytes)
        });
        let mut holdings = self.merged(held.chain(returning));
        for (kept, has_span) in [(DETAILED, true), (2 * DETAILED, false)] {
            let rest = holdings.split_off(kept.min(holdings.len())).into_iter();
            holdings.extend(self.merged(rest.map(|holding| Holding {
                stack: None,
                span: holding.span.filter(|_| has_span || !holding.is_left),
                fixture: holding.fixture.filter(|_| has_span || !holding.is_left),
                ..holding
            })));
        }
        holdings.sort_by_key(|holding| Reverse(holding.bytes));
        Scene {
            free: free.unwrap_or_else(|| self.reckon_free(device)),
            is_measured: free.is_some(),
            contexts: contexts.count() as u64,
            holdings,
        }
    }

    fn holding(&self, block: &Block) -> Option<Holding> {
        let facts = &block.facts;
        let maker = &self.processes[facts.process];
        let (usage, bytes) = match facts.nature {
            Nature::Allocation(Kind::Managed) => return None,
            _ if facts.is_segment() && maker.ended.is_none() => match maker.tensors.are_visible() {
                true => (Use::TorchCache, maker.tensors.idle(facts)),
                false => (Use::Segments, facts.bytes),
            },
            Nature::Allocation(_) | Nature::Tensor => (Use::Live, facts.bytes),
            Nature::Cache => (Use::DriverCache, facts.bytes),
            Nature::Counted | Nature::Context | Nature::External => return None,
        };
        let is_cache = matches!(usage, Use::TorchCache | Use::DriverCache);
        let owner = if is_cache { &maker.started_by } else { &facts.owner };
        let living = block.holders.iter().filter(|id| self.processes[**id].ended.is_none());
        let process = *living.min_by_key(|id| **id != facts.process)?;
        (bytes != Bytes::ZERO).then(|| Holding {
            maker: facts.process,
            stack: (!is_cache).then_some(facts.stack),
            ..self.holding_of(process, usage, owner.as_ref(), bytes)
        })
    }

    fn holding_of(
        &self,
        process: ProcessId,
        usage: Use,
        owner: Option<&Owner>,
        bytes: Bytes,
    ) -> Holding {
        let is_shared = owner.is_some_and(|owner| owner.is_ambiguous);
        let owner = owner.filter(|_| !is_shared);
        // An idle worker's last test stays open until the session ends.
        let is_left = owner.map(|owner| &self.spans[owner.span]).is_some_and(|span| {
            span.ended.is_some() || (span.finished && self.runners[span.runner].is_pytest)
        });
        Holding {
            process,
            maker: process,
            usage,
            span: owner.map(|owner| owner.span),
            fixture: owner.and_then(|owner| owner.fixture.clone()),
            is_from_setup: owner.is_some_and(|owner| owner.phase == Phase::Setup),
            is_left,
            is_shared,
            stack: None,
            bytes,
        }
    }

    /// One holding for each process, use, owner and site, from the largest down.
    fn merged(&self, holdings: impl Iterator<Item = Holding>) -> Vec<Holding> {
        let (mut merged, mut places) = (Vec::<Holding>::new(), HashMap::default());
        for holding in holdings {
            let Holding { process, maker, usage, span, is_left, is_shared, .. } = holding;
            let site = holding.stack.map(|stack| self.stacks.all[stack].site);
            let owner = (span, holding.fixture.clone(), is_left, is_shared);
            let index = *places.entry((process, maker, usage, owner, site)).or_insert(merged.len());
            match merged.get_mut(index) {
                Some(known) => known.bytes += holding.bytes,
                None => merged.push(holding),
            }
        }
        merged.sort_by_key(|holding| Reverse(holding.bytes));
        merged
    }
}
