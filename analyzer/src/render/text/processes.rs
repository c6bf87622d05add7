//! The processes that had memory, each with its largest sites.

use std::cmp::Reverse;

use super::{LISTED, SITES, capped};
use crate::render::place;
use crate::report::{Process, Report};
use crate::units::{Bytes, count};

pub(super) fn render(report: &Report) -> Vec<String> {
    let has_memory = |process: &&Process| {
        !process.sites.is_empty()
            || !process.pinned_host_sites.is_empty()
            || process.imported_bytes != Bytes::ZERO
    };
    let mut processes: Vec<_> = report.processes.iter().filter(has_memory).collect();
    processes.sort_by_key(|process| Reverse((process.held_bytes, process.peak_bytes)));
    let mut lines = Vec::new();
    for process in processes.iter().take(LISTED) {
        let apart = [
            (process.pinned_host_bytes, "pinned on the host"),
            (process.imported_bytes, "opened from others"),
        ];
        let apart = apart
            .iter()
            .filter(|(bytes, _)| *bytes != Bytes::ZERO)
            .map(|(bytes, what)| format!(", {bytes} {what}"));
        let (pid, name, held, peak) =
            (process.pid, &process.name, process.held_bytes, process.peak_bytes);
        lines.push(format!("pid {pid} ({name}): {held}, peak {peak}{}", apart.collect::<String>()));
        // Which line made the cache grow says little; which lines hold tensors says more.
        let has_tensors = !process.tensor_sites.is_empty();
        let outside = process.sites.iter().filter(|site| !(has_tensors && site.is_pytorch));
        let mut sites: Vec<_> = process
            .tensor_sites
            .iter()
            .map(|site| (site, "tensor"))
            .chain(outside.map(|site| (site, "allocation")))
            .collect();
        sites.sort_by_key(|(site, _)| Reverse((site.held_bytes, site.bytes_at_peak)));
        for (uuid, torch) in
            process.devices.iter().filter_map(|device| Some((&device.device, device.pytorch?)))
        {
            lines.push(format!(
                "  PyTorch on {}: {} allocated of {} reserved",
                report.label(uuid),
                torch.allocated_bytes,
                torch.reserved_bytes
            ));
        }
        lines.extend(process.devices.iter().filter_map(|device| {
            let (peak, parts) = device.pytorch_peak.zip(device.pytorch_peak_composition)?;
            let label = report.label(&device.device);
            Some(format!("  peak of {} in tensors on {label}: {parts}", peak.allocated_bytes))
        }));
        let sites = sites.into_iter().map(|(site, noun)| {
            let (bytes, how) = match (site.held_bytes, site.freed_with_context_bytes) {
                (Bytes::ZERO, Bytes::ZERO) => {
                    (site.bytes_at_peak, "at the peak, since freed".to_owned())
                }
                (Bytes::ZERO, dropped) => (dropped, "freed only with its context".to_owned()),
                (held, _) => (held, format!("in {}", count(site.held_allocations, noun))),
            };
            (bytes, how, site)
        });
        let sites = sites.filter(|(bytes, ..)| *bytes != Bytes::ZERO).map(|(bytes, how, site)| {
            let device = site.device.as_ref().map(|uuid| report.label(uuid)).unwrap_or_default();
            let purpose = site.origin.purpose.map(|part| format!("{part}, ")).unwrap_or_default();
            format!(
                "  {bytes:>11} on {device} {how}: {purpose}{}",
                site.origin.distinct_site.as_ref().map_or("no stack".to_owned(), place)
            )
        });
        lines.extend(capped(sites, SITES, "  "));
    }
    if processes.len() > LISTED {
        lines.push(format!("and {} more in the JSON report", processes.len() - LISTED));
    }
    lines
}
