//! What earlier spans left at each place, so that a span can be judged by the place's growth.

use std::collections::{BTreeMap, BTreeSet};

use foldhash::HashMap;
use gputrace_format::Time;

use super::{Context, Leftover, Scopes, SpanKind};
use crate::ledger::{BlockInfo, BlockKind, PlaceName, RunnerId, SpanId, Stack};
use crate::units::Bytes;

#[derive(Default)]
pub struct History {
    accounts: Vec<Account>,
    /// Each worker of a parallel run warms up by itself. Contexts have no place.
    account_ids: HashMap<(RunnerId, Option<PlaceName>), usize>,
    /// For each span, the earlier ones that had a leftover freed while it ran.
    freed: HashMap<SpanId, BTreeSet<SpanId>>,
    /// When each `inner_frames` was first seen to hand its memory to its caller.
    helpers: HashMap<u64, Time>,
}

/// The leftovers of one runner at all the places of one name.
#[derive(Default)]
struct Account {
    /// Every span that has left something, in order.
    spans: Vec<SpanId>,
    /// How many blocks each of them still has.
    live: BTreeMap<SpanId, u64>,
    bytes: Bytes,
}

/// A leftover's account, as it stood once the leftover was in it.
#[derive(Clone, Copy, Default)]
pub struct Standing {
    account: Option<usize>,
    /// The length of the account's list of spans.
    listed: usize,
    /// How many spans had something there, and how much. Neither is less than the place's own.
    pub spans: usize,
    pub bytes: Bytes,
}

impl Scopes {
    pub(super) fn enter_in_history(
        &mut self,
        cx: &Context,
        id: SpanId,
        info: &BlockInfo,
    ) -> Standing {
        let (span, starter) = (&self.spans[id], &cx.processes[info.process].started_by);
        let started_here = starter.as_ref().is_some_and(|starter| starter.span == id);
        let name = match info.kind {
            _ if span.kind == SpanKind::Import => return Standing::default(),
            BlockKind::Context if span.kind == SpanKind::Test && started_here => None,
            BlockKind::Allocation(_) | BlockKind::Tensor | BlockKind::Counted(_) => {
                Some(cx.stacks.place_name(info.stack).clone())
            }
            _ => return Standing::default(),
        };
        let History { accounts, account_ids, .. } = &mut self.history;
        let index = *account_ids.entry((span.runner, name)).or_insert_with(|| {
            accounts.push(Account::default());
            accounts.len() - 1
        });
        let Account { spans, live, bytes } = &mut accounts[index];
        let blocks = live.entry(id).or_default();
        spans.extend((*blocks == 0).then_some(id));
        (*blocks, *bytes) = (*blocks + 1, *bytes + info.bytes);
        Standing { account: Some(index), listed: spans.len(), spans: live.len(), bytes: *bytes }
    }

    /// The span's leftover at `index` is gone.
    pub(super) fn leave_history(&mut self, id: SpanId, index: usize) {
        let leftover = &self.spans[id].leftovers[index];
        let Some(account) = leftover.standing.account else { return };
        let Account { live, bytes, .. } = &mut self.history.accounts[account];
        *bytes -= leftover.info.bytes;
        if let Some(blocks) = live.get_mut(&id) {
            *blocks -= 1;
            if *blocks == 0 {
                live.remove(&id);
            }
        }
        if let Some(during) = leftover.release().and_then(|release| release.during) {
            for span in [during, self.outermost(during)] {
                self.history.freed.entry(span).or_default().insert(id);
            }
        }
    }

    /// The other spans of its runner that had left something at a place of the same name, the
    /// latest first. Some of it may have been freed since.
    pub fn earlier_at(&self, own: SpanId, leftover: &Leftover) -> impl Iterator<Item = SpanId> {
        let Standing { account, listed, spans, .. } = leftover.standing;
        let account = account.filter(|_| spans > 1).map(|index| &self.history.accounts[index]);
        let all = account.map_or(&[][..], |account| &account.spans[..listed]);
        all.iter().rev().copied().filter(move |span| *span != own)
    }

    /// What the runner's ended spans still hold at the places of that name.
    pub fn held_at(&self, runner: RunnerId, name: &PlaceName) -> Bytes {
        let account = self.history.account_ids.get(&(runner, Some(name.clone())));
        account.map_or(Bytes::ZERO, |index| self.history.accounts[*index].bytes)
    }

    /// The spans that had a leftover freed while this one ran.
    pub fn freed_during(&self, id: SpanId) -> impl Iterator<Item = SpanId> {
        self.history.freed.get(&id).into_iter().flatten().copied()
    }

    /// A function is a helper if a test had memory from it and left none: a cache would have kept some.
    pub(super) fn note_helpers(&mut self, cx: &Context, ended: SpanId) {
        let mut helpers = std::mem::take(&mut self.spans[ended].returned_through);
        for leftover in &self.spans[ended].leftovers {
            helpers.remove(&cx.stacks[leftover.info.stack].approach.inner_frames);
        }
        for helper in helpers {
            self.history.helpers.entry(helper).or_insert(cx.now);
        }
    }

    /// Whether, by `time`, the stack's place had been seen to hand its memory to its caller.
    pub fn is_helper(&self, stack: &Stack, time: Time) -> bool {
        self.history.helpers.get(&stack.approach.inner_frames).is_some_and(|since| *since <= time)
    }
}
