//! llama.cpp's contexts: how full each is, who filled it, and the calls that it refused.

use std::collections::BTreeMap;

use gputrace_format::KvCall;

use crate::ledger::{Ledger, Notice, ProcessId, SpanId, StackRef, View};

#[derive(Default)]
pub struct KvCaches {
    /// By process and address.
    live: BTreeMap<(ProcessId, u64), Context>,
    /// How many contexts each process has had.
    numbers: BTreeMap<ProcessId, u32>,
    past: Vec<Blockage>,
}

#[derive(Default)]
struct Context {
    number: u32,
    /// Who added the tokens that it holds, oldest first.
    layers: Vec<(Option<SpanId>, u64)>,
    blockage: Option<Blockage>,
}

/// Refusals with no call that fitted between them.
#[derive(Clone, Debug)]
pub struct Blockage {
    pub process: ProcessId,
    /// Among its process's contexts, from 1.
    pub context: u32,
    pub held: u64,
    pub capacity: u64,
    /// The first batch that did not fit, and its stack.
    pub batch: Option<u32>,
    pub stack: StackRef,
    /// The span that added most of the tokens.
    pub filler: Option<SpanId>,
    pub refusals: u64,
    pub victims: Vec<SpanId>,
    /// A call was refused that was no smaller than the one before, so it was not a mere retry.
    has_persisted: bool,
    last_batch: Option<u32>,
}

impl KvCaches {
    /// Those that lasted, and those that nothing has ended.
    pub fn blockages(&self) -> impl Iterator<Item = &Blockage> {
        self.past.iter().chain(self.live.values().filter_map(|context| context.blockage.as_ref()))
    }
}

impl Context {
    fn hold(&mut self, held: u64, span: Option<SpanId>) {
        let mut left = held;
        self.layers.retain_mut(|(_, tokens)| {
            *tokens = left.min(*tokens);
            left -= *tokens;
            *tokens > 0
        });
        match self.layers.last_mut() {
            Some((last, tokens)) if *last == span => *tokens += left,
            _ => self.layers.push((span, left)),
        }
    }
}

impl View for KvCaches {
    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        let &Notice::KvCache { process, context: address, held, capacity, call } = notice else {
            return;
        };
        let owner = ledger.owner_now(process).filter(|owner| !owner.is_ambiguous);
        let (Self { live, numbers, past }, span) = (self, owner.map(|owner| owner.span));
        let context = live.entry((process, address)).or_insert_with(|| {
            let number = *numbers.entry(process).and_modify(|last| *last += 1).or_insert(1);
            Context { number, ..Context::default() }
        });
        context.hold(held, span);
        match call {
            KvCall::Fitted => {
                past.extend(context.blockage.take().filter(|blockage| blockage.has_persisted))
            }
            KvCall::Freed => {
                // A test may overflow a context of its own on purpose.
                let stayed = |blockage: &Blockage| {
                    held >= blockage.held && span.is_none_or(|span| blockage.victims != [span])
                };
                past.extend(
                    context
                        .blockage
                        .take()
                        .filter(|blockage| blockage.has_persisted || stayed(blockage)),
                );
                live.remove(&(process, address));
            }
            KvCall::Refused { batch, origin } => {
                let blockage = context.blockage.get_or_insert(Blockage {
                    process,
                    context: context.number,
                    held,
                    capacity,
                    batch,
                    stack: ledger.processes[process].stack(origin),
                    filler: context
                        .layers
                        .iter()
                        .max_by_key(|(_, tokens)| *tokens)
                        .and_then(|(span, _)| *span),
                    refusals: 0,
                    victims: Vec::new(),
                    has_persisted: false,
                    last_batch: batch,
                });
                blockage.victims.extend(span.filter(|span| blockage.victims.last() != Some(span)));
                let is_retry = batch.is_none() || batch < blockage.last_batch;
                blockage.has_persisted |=
                    blockage.victims.len() > 1 || (blockage.refusals > 0 && !is_retry);
                (blockage.refusals, blockage.last_batch) = (blockage.refusals + 1, batch);
            }
        }
    }
}
