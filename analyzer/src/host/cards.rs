//! This machine's cards, through NVML, which knows nothing of `CUDA_VISIBLE_DEVICES`.

use std::sync::OnceLock;

use gputrace_format::{Card, CardSample, Relation};
use nvml_wrapper::{Device, Nvml};

use super::nvml;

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
