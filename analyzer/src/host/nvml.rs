//! What NVML says of the cards. A card that is split into MIG slices is asked through them.

use gputrace_format::{Card, CardSample, Holder, Relation};
use nvml_wrapper::enums::device::UsedGpuMemory;
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::struct_wrappers::device::ProcessInfo;
use nvml_wrapper::{Device, Nvml};

use super::uuid::uuid_from_text;

/// How many times a card is asked, while its used memory keeps changing.
const ATTEMPTS: usize = 3;

pub fn open() -> Result<Nvml, String> {
    Nvml::builder().lib_path("libnvidia-ml.so.1".as_ref()).init().map_err(|cause| match cause {
        NvmlError::LibloadingError(_) => "libnvidia-ml.so.1 is not installed".to_owned(),
        other => other.to_string(),
    })
}

/// Empty where there is no NVML.
pub fn cards_here() -> Vec<Card> {
    open().map(|nvml| list(&nvml).into_iter().map(|(card, _)| card).collect()).unwrap_or_default()
}

pub fn list(nvml: &Nvml) -> Vec<(Card, Device<'_>)> {
    let mut cards = Vec::new();
    for index in 0..nvml.device_count().unwrap_or(0) {
        let Ok(parent) = nvml.device_by_index(index) else { continue };
        let is_split = parent.mig_mode().is_ok_and(|mode| mode.current != 0);
        let slices = 0..if is_split { parent.mig_device_count().unwrap_or(0) } else { 0 };
        let slices: Vec<_> =
            slices.filter_map(|slice| parent.mig_device_by_index(slice).ok()).collect();
        for device in if is_split { slices } else { vec![parent] } {
            if let Some(uuid) = device.uuid().ok().and_then(|text| uuid_from_text(&text)) {
                cards.push((
                    Card {
                        uuid,
                        index,
                        is_slice: is_split,
                        name: device.name().unwrap_or_default(),
                    },
                    device,
                ));
            }
        }
    }
    cards
}

/// `None` if the card answers neither question.
pub fn sample(
    card: &Card,
    device: &Device,
    mut relation: impl FnMut(u32) -> Relation,
) -> Option<CardSample> {
    let figures = || device.memory_info().ok().map(|it| (it.used, it.free, it.total));
    let (mut memory, mut listed) = (figures(), None);
    // The figures and the list take a call each, and a process may come or go between the two.
    for _ in 0..ATTEMPTS {
        listed = device.running_compute_processes().ok();
        if std::mem::replace(&mut memory, figures()) == memory {
            break;
        }
    }
    let holder = |process: ProcessInfo| {
        let bytes = match process.used_gpu_memory {
            UsedGpuMemory::Used(bytes) => Some(bytes),
            UsedGpuMemory::Unavailable => None,
        };
        Holder { pid: process.pid, bytes, relation: relation(process.pid) }
    };
    let holders = listed.map(|listed| listed.into_iter().map(holder).collect());
    let (used, free, total) = memory.or(holders.as_ref().map(|_| (0, 0, 0)))?;
    Some(CardSample { uuid: card.uuid, used, free, total, holders })
}
