//! This machine's cards, through NVML, which knows nothing of `CUDA_VISIBLE_DEVICES`.

use std::sync::OnceLock;

use gputrace_format::{Card, CardSample, Relation};
use nvml_wrapper::{Device, Nvml};

use crate::collector::nvml;
use crate::ledger::uuid_text;

pub struct Cards(Vec<(Card, Device<'static>)>);

impl Cards {
    pub fn open() -> Result<Self, String> {
        static NVML: OnceLock<Result<Nvml, String>> = OnceLock::new();
        NVML.get_or_init(nvml::open)
            .as_ref()
            .map(|nvml| Self(nvml::list(nvml)))
            .map_err(Clone::clone)
    }

    /// A card that will not answer is left out.
    pub fn sample(&self, mut relation: impl FnMut(u32) -> Relation) -> Vec<(Card, CardSample)> {
        let sample = |(card, device): &(Card, Device)| {
            Some((card.clone(), nvml::sample(card, device, &mut relation)?))
        };
        self.0.iter().filter_map(sample).collect()
    }
}

/// As the driver reads the variable: up to its first entry that names no card.
pub fn is_visible(card: &Card) -> bool {
    let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else { return true };
    let is_uuid = |entry: &str| entry.starts_with("GPU-") || entry.starts_with("MIG-");
    let mut entries = list
        .split(',')
        .map(str::trim)
        .take_while(|entry| is_uuid(entry) || entry.parse::<u32>().is_ok());
    entries.any(|entry| {
        entry.parse() == Ok(card.index) || uuid_text(card.uuid, card.is_slice).starts_with(entry)
    })
}
