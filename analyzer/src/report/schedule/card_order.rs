//! Which card each runner's tests meant by `cuda:0`, `cuda:1` and so on.

use std::collections::BTreeSet;

use foldhash::HashMap;

use crate::ledger::{DeviceId, Runner, SpanId};
use crate::report::Builder;
use crate::report::cards::index_of;
use crate::run::{Identity, Seat};
use crate::units::Bytes;

pub struct CardOrders<'a> {
    builder: &'a Builder<'a>,
    by_runner: HashMap<Identity, CardOrder>,
}

#[derive(Default)]
pub struct CardOrder {
    pub cards: Vec<DeviceId>,
    /// By how many places a schedule had turned the list.
    home: usize,
}

impl CardOrder {
    /// A test that chooses its own cards runs on a worker whose list is not turned. If this worker's
    /// was, the test may have named the card by either list.
    pub fn ordinals_of(&self, device: DeviceId, chooses_cards: bool) -> BTreeSet<usize> {
        let own = self.cards.iter().position(|card| *card == device);
        let unturned = own.filter(|_| chooses_cards).map(|at| (at + self.home) % self.cards.len());
        own.into_iter().chain(unturned).collect()
    }
}

impl<'a> CardOrders<'a> {
    pub fn new(builder: &'a Builder<'a>) -> Self {
        let (ledger, mut by_runner) = (builder.ledger, HashMap::default());
        for (id, span) in ledger.scopes.spans() {
            let runner = &ledger.scopes[span.runner];
            by_runner.entry(runner.identity).or_insert_with(|| {
                let seat = builder.views.needs.seat_of(ledger, id);
                let seated =
                    seat.filter(|seat| !seat.cards.is_empty()).map(|it| of_seat(builder, it));
                seated.unwrap_or_else(|| CardOrder { cards: at_start(builder, runner), home: 0 })
            });
        }
        Self { builder, by_runner }
    }

    pub fn of(&self, span: SpanId) -> &CardOrder {
        &self.by_runner[&self.builder.ledger.scopes.runner_of_span(span).identity]
    }
}

impl Builder<'_> {
    /// The sizes of the cards that the first runner could use.
    pub fn runners_cards(&self) -> Vec<Bytes> {
        let Some((first, _)) = self.ledger.scopes.spans().next() else { return Vec::new() };
        let orders = CardOrders::new(self);
        let CardOrder { cards, home } = orders.of(first);
        let mut sizes = Vec::from_iter(cards.iter().map(|card| self.ledger.devices[*card].total));
        sizes.rotate_right(*home);
        sizes.retain(|size| *size > Bytes::ZERO);
        sizes
    }
}

fn of_seat(builder: &Builder, seat: &Seat) -> CardOrder {
    let all = builder.cards_in_order();
    let named = |uuid: &String| all.iter().copied().find(|card| builder.uuid(*card) == *uuid);
    let mut cards = Vec::from_iter(seat.cards.iter().filter_map(named));
    let home = seat.home.checked_rem(cards.len()).unwrap_or(0);
    cards.rotate_left(home);
    CardOrder { cards, home }
}

/// By the `CUDA_VISIBLE_DEVICES` that the runner started with. It need not have used CUDA itself.
fn at_start(builder: &Builder, runner: &Runner) -> Vec<DeviceId> {
    let (ledger, mut all) = (builder.ledger, builder.cards_in_order());
    all.retain(|card| ledger.devices[*card].uuid != [0; 16]);
    let process = ledger.processes.latest(runner.identity);
    let list = process.and_then(|process| process.start.variables.get("CUDA_VISIBLE_DEVICES"));
    let named = |entry: &str| {
        all.iter().copied().find(|card| {
            entry.parse() == Ok(index_of(ledger, builder.cards_here, &ledger.devices[*card]))
                || (entry.contains('-') && builder.uuid(*card).starts_with(entry))
        })
    };
    let listed = list.map(|list| list.split(',').map(str::trim).map_while(named).collect());
    let cards: Vec<_> = listed.unwrap_or_else(|| all.clone());
    // CUDA numbers unlike cards by their speed, and only a process that saw them knows how.
    let model = |card: &DeviceId| (&ledger.devices[*card].name, ledger.devices[*card].total);
    let is_mixed = all.iter().any(|card| model(card) != model(&all[0]));
    let ours = ledger
        .processes
        .values()
        .filter(|it| is_mixed && it.lineage().any(|it| it == runner.identity));
    let seen = ours.map(|process| process.ordinals()).find(|seen| seen.len() == cards.len());
    seen.map_or(cards, <[_]>::to_vec)
}
