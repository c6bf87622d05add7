//! The report's stacks with their bytes, for the tools that draw flame graphs.

use crate::report::{Origin, Process, Report, Site};
use crate::units::Bytes;

/// The samples of each sum to a figure of the JSON report.
#[derive(Clone, Copy, Default, PartialEq, Eq, clap::ValueEnum)]
pub enum Measure {
    /// What each process held at its own peak
    #[default]
    Peak,
    /// What each process held at its last record
    Held,
    /// The leaks and orphans, failing or not
    Leaked,
    /// PyTorch's tensors, at each process's peak of them
    TensorsPeak,
    /// PyTorch's tensors, at each process's last record
    TensorsHeld,
}

pub struct Sample<'a> {
    pub bytes: Bytes,
    /// What stands outside the stack, outermost first, each with its label's name.
    pub labels: Vec<(&'static str, String)>,
    pub origin: &'a Origin,
}

pub fn samples(report: &Report, measure: Measure) -> Vec<Sample<'_>> {
    let device = |uuid: &Option<String>| uuid.as_ref().map(|uuid| ("device", report.label(uuid)));
    let of_sites = |sites: fn(&Process) -> &Vec<Site>, bytes: fn(&Site) -> Bytes| {
        let all =
            report.processes.iter().flat_map(|it| sites(it).iter().map(move |site| (it, site)));
        let samples = all.map(|(process, site)| {
            let name = ("process", format!("pid {} ({})", process.pid, process.name));
            let labels = device(&site.device).into_iter().chain([name]).collect();
            Sample { bytes: bytes(site), labels, origin: &site.origin }
        });
        samples.collect::<Vec<_>>()
    };
    let mut samples = match measure {
        Measure::Peak => of_sites(|it| &it.sites, |site| site.bytes_at_peak),
        Measure::Held => of_sites(|it| &it.sites, |site| site.held_bytes),
        Measure::TensorsPeak => of_sites(|it| &it.tensor_sites, |site| site.bytes_at_peak),
        Measure::TensorsHeld => of_sites(|it| &it.tensor_sites, |site| site.held_bytes),
        Measure::Leaked => {
            let leaks = report.findings.iter().filter(|finding| finding.is_left()).map(|leak| {
                let owner = leak.owner().map(|owner| ("owner", owner));
                let labels = device(&leak.device).into_iter().chain(owner).collect();
                Sample { bytes: leak.bytes, labels, origin: &leak.origin }
            });
            leaks.collect()
        }
    };
    samples.retain(|sample| sample.bytes > Bytes::ZERO);
    samples
}
