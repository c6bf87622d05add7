//! The job's other processes in a failure: their contexts, their cards, and the cards with room.

use schemars::JsonSchema;
use serde::Serialize;

use crate::ledger::ProcessId;
use crate::report::wording::list;
use crate::report::{Builder, Frame};
use crate::rules::oom::{self, Cause, Diagnosis, Who, card_of_rank, rank_of};
use crate::units::{Bytes, count};

/// One process's contexts on the card at a failure. Their bytes are part of `overhead_bytes` and
/// `unexplained_bytes`.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Context {
    pub pid: u32,
    pub name: String,
    /// The process's `LOCAL_RANK`, or Open MPI's or Slurm's number for it.
    pub rank: Option<usize>,
    pub bytes: Bytes,
    /// If not, `bytes` is an equal share of what the sampled contexts leave over.
    pub is_sampled: bool,
    /// The process belongs on another card.
    pub is_stray: bool,
    pub is_culprit: bool,
    /// The call that made it.
    pub site: Option<Frame>,
}

impl Builder<'_> {
    pub(super) fn context(&self, context: &oom::Context) -> Context {
        let process = &self.ledger.processes[context.process];
        Context {
            pid: process.start.key.pid,
            name: process.name.clone(),
            rank: rank_of(process),
            bytes: context.bytes,
            is_sampled: context.is_sampled,
            is_stray: context.is_stray,
            is_culprit: context.is_culprit,
            site: self.origin(context.stack).site,
        }
    }
}

/// The processes that have a culprit's memory or context, by rank where each has its own.
fn culprits(builder: &Builder, oom: &Diagnosis) -> String {
    let holders = oom.tally.culprits().filter_map(|share| match share.who {
        Who::Traced(id) => Some(id),
        Who::Untraced { .. } => None,
    });
    let contexts = oom.tally.contexts.iter().filter(|it| it.is_culprit).map(|it| it.process);
    let mut ids: Vec<ProcessId> = Vec::new();
    holders.chain(contexts).for_each(|id| ids.extend((!ids.contains(&id)).then_some(id)));
    let processes = ids.iter().map(|id| &builder.ledger.processes[*id]);
    let own = rank_of(&builder.ledger.processes[oom.call.process]);
    let ranks = processes.clone().filter_map(rank_of).filter(|rank| Some(*rank) != own);
    let ranks: std::collections::BTreeSet<_> = ranks.collect();
    let names: Vec<_> = ranks.iter().map(usize::to_string).collect();
    match (processes.clone().next(), ids.len()) {
        (Some(only), 1) if ranks.len() == 1 => format!("rank {}, {only},", names[0]),
        (_, several) if ranks.len() == several => format!("ranks {}", list(&names)),
        (Some(first), several @ 4..) => format!("{first} and {}", count(several - 1, "other")),
        _ => list(&processes.map(ToString::to_string).collect::<Vec<_>>()),
    }
}

pub(super) fn cause(builder: &Builder, oom: &Diagnosis) -> String {
    let (who, bytes) = (culprits(builder, oom), oom.culprit_bytes);
    let victim = &builder.ledger.processes[oom.call.process];
    let here = oom.call.device.map(|device| builder.label(device)).unwrap_or_default();
    let largest = oom.tally.culprits().next();
    let at = largest.and_then(|share| share.stack).map(|it| format!(", at {}", builder.line(it)));
    let in_contexts: Bytes =
        oom.tally.contexts.iter().filter(|it| it.is_culprit).map(|it| it.bytes).sum();
    let (held, at) = (bytes - in_contexts, at.unwrap_or_default());
    let what = match (held, in_contexts) {
        (_, Bytes::ZERO) => format!("{held} on {here}{at}"),
        (Bytes::ZERO, _) => {
            let first =
                oom.tally.contexts.iter().find(|it| it.is_culprit).map(|it| builder.line(it.stack));
            format!("about {bytes} in contexts on {here}, made at {}", first.unwrap_or_default())
        }
        _ => format!("{held} on {here}{at}, and about {in_contexts} in contexts"),
    };
    let own_card = card_of_rank(victim).filter(|card| Some(*card) != oom.call.device);
    match (oom.cause, rank_of(victim).zip(own_card)) {
        (Cause::Orphan, _) => {
            format!(
                "The cause is this job's own orphan: {who} had outlived its parent, and held {what}."
            )
        }
        (Cause::WrongCard, Some((rank, card))) => format!(
            "The cause is the wrong GPU: {victim} is rank {rank}, and belongs on {}. Meanwhile {who} held {what}.",
            builder.label(card)
        ),
        (Cause::WrongCard, None) => {
            format!(
                "The cause is memory on the wrong GPU: {who} should be elsewhere, but held {what}."
            )
        }
        _ => format!("The cause is another process of this job: {who} held {what}."),
    }
}

/// For the causes that another card would mend.
pub(super) fn empty_cards(builder: &Builder, oom: &Diagnosis) -> Option<String> {
    let helps = [Cause::WrongCard, Cause::Sibling, Cause::Tenant, Cause::Parallel];
    let most = oom.empty_cards.iter().map(|(_, used)| *used).max();
    let most = most.filter(|_| helps.contains(&oom.cause))?;
    let cards: Vec<_> = oom.empty_cards.iter().map(|(card, _)| builder.label(*card)).collect();
    let seen =
        if builder.views.samples.collectors.is_empty() { ", as far as this run shows" } else { "" };
    Some(match most {
        Bytes::ZERO => format!("{} stood empty{seen}.", list(&cards)),
        _ => format!("{} stood nearly empty, with at most {most} allocated{seen}.", list(&cards)),
    })
}

pub(super) fn fix(oom: &Diagnosis) -> &'static str {
    match oom.cause {
        Cause::Orphan => {
            "have its parent stop it before it exits; `gputrace reap --yes` ends the orphans that are left"
        }
        Cause::WrongCard => {
            "have each rank use only its own GPU: call torch.cuda.set_device(local_rank) before any other CUDA call, and give torch.load a map_location"
        }
        _ if oom.empty_cards.is_empty() => "run fewer processes on this GPU, or make each smaller",
        _ => "give each process its own GPU, with torch.cuda.set_device or CUDA_VISIBLE_DEVICES",
    }
}
