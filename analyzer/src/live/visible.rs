//! Which cards `CUDA_VISIBLE_DEVICES` selects.
//!
//! Its numbers are CUDA's. NVML numbers cards by their place on the bus, and CUDA puts the fastest first
//! unless `CUDA_DEVICE_ORDER` is `PCI_BUS_ID`. How CUDA ranks cards is not documented, so on a host with
//! mixed cards the driver is asked.

use std::collections::BTreeSet;
use std::env::var;
use std::sync::OnceLock;

use cudarc::driver::result::{self, DriverError, device};
use cudarc::driver::sys::{CUuuid, cuDeviceGetUuid_v2, is_culib_present};
use gputrace_format::{Card, CardSample};

use crate::host::uuid_text;

type Uuids = Vec<[u8; 16]>;

/// The selected cards, or why they cannot be told.
pub fn selected(samples: &[(Card, CardSample)]) -> Result<BTreeSet<[u8; 16]>, String> {
    match var("CUDA_VISIBLE_DEVICES") {
        Ok(_) => in_order(samples).map(BTreeSet::from_iter),
        Err(_) => Ok(samples.iter().map(|(card, _)| card.uuid).collect()),
    }
}

/// The same, as CUDA numbers them.
pub fn in_order(samples: &[(Card, CardSample)]) -> Result<Uuids, String> {
    let cards = || samples.iter().map(|(card, _)| card);
    let list = var("CUDA_VISIBLE_DEVICES").ok();
    let entries = || list.iter().flat_map(|list| list.split(',')).map(str::trim);
    let models: BTreeSet<_> = samples.iter().map(|(card, it)| (&card.name, it.total)).collect();
    // The driver shows a process one MIG slice at most, so it cannot list them all.
    let is_numbered = match list {
        Some(_) => entries().any(|entry| entry.parse::<u32>().is_ok()),
        None => cards().all(|card| !card.is_slice),
    };
    if models.len() > 1
        && is_numbered
        && !var("CUDA_DEVICE_ORDER").is_ok_and(|order| order == "PCI_BUS_ID")
    {
        static ANSWER: OnceLock<Result<Uuids, String>> = OnceLock::new();
        let list = list.as_deref().unwrap_or_default();
        return ANSWER.get_or_init(ask_driver).clone().map_err(|cause| {
            format!("this host has mixed GPUs, and the driver could not say which are {list:?} in CUDA_VISIBLE_DEVICES ({cause}); name them by UUID, or set CUDA_DEVICE_ORDER=PCI_BUS_ID")
        });
    }
    if list.is_none() {
        return Ok(cards().map(|card| card.uuid).collect());
    }
    let named = |entry: &str| {
        let is_uuid = entry.starts_with("GPU-") || entry.starts_with("MIG-");
        let is_named = |card: &&Card| {
            entry.parse() == Ok(card.index)
                || (is_uuid && uuid_text(card.uuid, card.is_slice).starts_with(entry))
        };
        cards().filter(is_named).map(|card| card.uuid).collect::<Vec<_>>()
    };
    // As for the driver, the list ends at its first entry that names no card.
    Ok(entries().map(named).take_while(|named| !named.is_empty()).flatten().collect())
}

/// These calls make no context, so they take none of the memory that is being waited for.
fn ask_driver() -> Result<Uuids, String> {
    // SAFETY: it only tries to load the driver's library.
    if !unsafe { is_culib_present() } {
        return Err("libcuda.so.1 cannot be loaded".to_owned());
    }
    let uuid = |ordinal| {
        let mut uuid = CUuuid { bytes: [0; 16] };
        // SAFETY: a device that the driver has just named. The first version ignores MIG slices.
        unsafe { cuDeviceGetUuid_v2(&raw mut uuid, device::get(ordinal)?) }.result()?;
        Ok(uuid.bytes.map(|byte| byte as u8))
    };
    let uuids = result::init().and_then(|()| (0..device::get_count()?).map(uuid).collect());
    uuids.map_err(|DriverError(code)| format!("CUDA error {}", code as u32))
}
