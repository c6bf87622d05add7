//! The cards that a scheduled run shares out, in CUDA's order.

use anyhow::{Result, anyhow};
use gputrace_format::{Card, Relation};

use crate::host::{self, uuid_text};
use crate::live::visible;
use crate::units::{Bytes, count};

/// Empty if there is no card, or if NVML cannot say how large they are.
pub struct Cards(Vec<Visible>);

struct Visible {
    card: Card,
    total: Bytes,
    /// What stands for it in `CUDA_VISIBLE_DEVICES`.
    name: String,
}

impl Cards {
    pub fn visible() -> Result<Self> {
        let samples = host::Cards::open().map(|cards| cards.sample(|_| Relation::Unmatched));
        let samples = samples.unwrap_or_default();
        let uuids = visible::in_order(&samples).map_err(|cause| anyhow!(cause))?;
        let list = std::env::var("CUDA_VISIBLE_DEVICES").unwrap_or_default();
        let mut names = list.split(',').map(str::trim).filter(|name| !name.is_empty());
        let cards = uuids.iter().enumerate().filter_map(|(ordinal, uuid)| {
            let (card, sample) = samples.iter().find(|(card, _)| card.uuid == *uuid)?;
            // Numbers where they will do, since some libraries take nothing else.
            let name = match names.next() {
                _ if card.is_slice => uuid_text(card.uuid, true),
                name => name.map_or(ordinal.to_string(), str::to_owned),
            };
            Some(Visible { card: card.clone(), total: Bytes(sample.total), name })
        });
        let cards: Vec<_> = cards.collect();
        Ok(Self(if cards.iter().all(|it| it.total > Bytes::ZERO) { cards } else { Vec::new() }))
    }

    pub fn totals(&self) -> Vec<Bytes> {
        self.0.iter().map(|it| it.total).collect()
    }

    pub fn uuids(&self) -> Vec<String> {
        self.0.iter().map(|it| uuid_text(it.card.uuid, it.card.is_slice)).collect()
    }

    pub fn position(&self, uuid: [u8; 16]) -> Option<usize> {
        self.0.iter().position(|it| it.card.uuid == uuid)
    }

    /// `CUDA_VISIBLE_DEVICES` with that card first, unless it is first already.
    pub fn list_from(&self, home: usize) -> Option<String> {
        let names = self.0.iter().cycle().skip(home).take(self.0.len()).map(|it| &it.name[..]);
        (home > 0).then(|| Vec::from_iter(names).join(","))
    }

    pub fn header(&self, workers: usize) -> String {
        let cards = self.0.iter().map(|it| format!("GPU {} ({})", it.card.index, it.total));
        let workers = count(workers, "worker");
        match &Vec::from_iter(cards).join(", ")[..] {
            "" => format!(
                "gputrace: scheduling {workers}; no GPU's memory can be read, so GPU tests run one at a time"
            ),
            cards => format!("gputrace: scheduling {workers} on {cards}"),
        }
    }
}
