//! The card at the instant of a failure, in terms that sum to its total.

use std::cmp::Reverse;
use std::sync::Arc;

use super::roles::{Link, Roles};
use super::{Cause, Context, Request, contexts};
use crate::ledger::{Call, DeviceId, ProcessId, SpanId, StackRef};
use crate::units::Bytes;
use crate::views::samples::{Sighting, Tenant};
use crate::views::shortages::{Holding, Scene, Use};

/// `total = free + shares + overhead + unexplained`.
#[derive(Clone, Debug)]
pub struct Tally {
    pub total: Bytes,
    pub free: Bytes,
    pub is_measured: bool,
    /// From the largest down.
    pub shares: Vec<Share>,
    pub overhead: Bytes,
    pub unexplained: i64,
    /// The part of that which is more than the driver is allowed for its contexts.
    pub unseen: Bytes,
    /// Their bytes are part of `overhead` and `unexplained`.
    pub contexts: Vec<Context>,
}

#[derive(Clone, Debug)]
pub struct Share {
    pub who: Who,
    pub span: Option<SpanId>,
    pub fixture: Option<Arc<str>>,
    pub stack: Option<StackRef>,
    pub bytes: Bytes,
    /// The cause that it would be. `None` is the victim's own.
    pub role: Option<Cause>,
    /// The pool whose reserve it is.
    pub pool: Option<String>,
    pub is_culprit: bool,
    /// The finding that it is a part of.
    pub(super) link: Option<Link>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Who {
    Traced(ProcessId),
    Untraced { pid: u32, name: String },
}

impl Tally {
    pub(super) fn of(
        roles: &mut Roles,
        call: &Call,
        device: DeviceId,
        scene: &Scene,
        request: &Request,
    ) -> Self {
        let (ledger, total) = (roles.ledger, roles.ledger.devices[device].total);
        let samples = &roles.analysis.views.samples;
        let returning = samples.returning(device, scene.at).map(|(process, awaited)| Holding {
            span: awaited.during,
            ..Holding::new(process, Use::Returning, awaited.bytes)
        });
        let mut returning: Vec<_> = returning.collect();
        returning.sort_by_key(|holding| Reverse(holding.bytes));
        let mut held: Vec<_> = scene.holdings.iter().collect();
        let sum =
            |holdings: &[&Holding]| holdings.iter().map(|holding| holding.bytes).sum::<Bytes>();
        let used = total - scene.free;
        if scene.is_measured && sum(&held) > used {
            // With no collector, a killed process stays in the books until someone looks.
            held.retain(|holding| {
                let process = &ledger.processes[holding.process];
                process.ended.is_none() || process.last_seen >= call.at
            });
        }
        let mut gap = if scene.is_measured { used } else { total } - sum(&held);
        let tenants = |seen: &Sighting| seen.tenants.iter().map(|one| one.bytes).sum::<Bytes>();
        let misfit = |seen: &&Sighting| gap.beyond(tenants(seen) + seen.overhead).unsigned_abs();
        let around = samples.sightings.around(device, call.at);
        let sighting = around.into_iter().flatten().min_by_key(misfit).cloned().unwrap_or_default();
        let mut shares = Vec::new();
        for tenant in sighting.tenants {
            let share = Share::of_tenant(Tenant { bytes: tenant.bytes.min(gap), ..tenant });
            gap -= share.bytes;
            shares.extend(Some(share).filter(|share| share.bytes != Bytes::ZERO));
        }
        let overhead = sighting.overhead.min(gap);
        gap -= overhead;
        for holding in returning.iter().filter(|_| scene.is_measured) {
            // What is smaller than a context's cost cannot be told from one.
            if holding.bytes <= gap && holding.bytes > Bytes::GIB {
                gap -= holding.bytes;
                held.push(holding);
            }
        }
        shares.extend(held.into_iter().map(|holding| roles.share((call, scene), request, holding)));
        shares.sort_by_key(|share| Reverse(share.bytes));
        let known = shares.iter().map(|share| share.bytes).sum::<Bytes>() + overhead;
        let free = if scene.is_measured { scene.free } else { scene.free.min(total - known) };
        let allowance = roles
            .analysis
            .policies
            .default
            .max_overhead
            .0
            .saturating_mul(scene.contexts.len().max(1) as u64);
        let tally = Self {
            total,
            free,
            is_measured: scene.is_measured,
            shares,
            overhead,
            unexplained: total.beyond(free + known),
            unseen: total - free - known - (Bytes(allowance) - overhead),
            contexts: Vec::new(),
        };
        Self { contexts: contexts::of(roles.analysis, call, scene, &tally), ..tally }
    }

    pub fn held_as(&self, role: Option<Cause>) -> Bytes {
        let shares = self.shares.iter().filter(|share| share.role == role);
        let unseen = if role == Some(Cause::Untraced) { self.unseen } else { Bytes::ZERO };
        let contexts = self.contexts.iter().filter(|it| role.is_some() && it.role == role);
        shares.map(|share| share.bytes).chain(contexts.map(|it| it.bytes)).sum::<Bytes>() + unseen
    }

    pub fn culprits(&self) -> impl Iterator<Item = &Share> {
        self.shares.iter().filter(|share| share.is_culprit)
    }
}

impl Share {
    fn of_tenant(Tenant { pid, name, is_descendant, bytes }: Tenant) -> Self {
        Self {
            who: Who::Untraced { pid, name },
            span: None,
            fixture: None,
            stack: None,
            bytes,
            role: Some(if is_descendant { Cause::Untraced } else { Cause::Tenant }),
            pool: None,
            is_culprit: false,
            link: None,
        }
    }

    /// The same for the shares that a sentence would name as one.
    pub fn party(&self) -> Party {
        match (self.role, self.span, &self.fixture) {
            (Some(Cause::Fixture), _, Some(name)) => Party::Fixture(name.clone()),
            (Some(Cause::Leak | Cause::Late | Cause::Parallel | Cause::Fixture), Some(span), _) => {
                Party::Span(span)
            }
            _ => Party::Process(self.who.clone()),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Party {
    Span(SpanId),
    Fixture(Arc<str>),
    Process(Who),
}

/// Each party of these shares with its sum, from the largest down.
pub fn parties<'a>(shares: impl Iterator<Item = &'a Share>) -> Vec<(Party, Bytes)> {
    let mut sums = std::collections::BTreeMap::<Party, Bytes>::new();
    shares.for_each(|share| *sums.entry(share.party()).or_default() += share.bytes);
    let mut parties: Vec<_> = sums.into_iter().collect();
    parties.sort_by_key(|(_, bytes)| Reverse(*bytes));
    parties
}
