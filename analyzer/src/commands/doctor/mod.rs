//! `gputrace doctor`. Whatever loads the driver runs in a child, since a driver can crash or hang.

mod allocation;
mod card;
mod check;
mod children;
mod disk;
mod loader;
mod probe;
mod python;

use std::ffi::OsString;

use anyhow::{Result, anyhow};
use gputrace_format::caps;
use gputrace_format::run_directory::NODE_VARIABLE;

use super::{TextOrJson, emit};
use crate::settings::{Settings, node};
use crate::simulate::Cards;
use check::{Check, Diagnosis};
use children::Children;
use probe::Probe;

/// Check that tracing works here: exit 0 if it does, and 1 on a problem, which comes with its remedy
#[derive(clap::Args)]
pub struct Arguments {
    /// Use simulated GPUs in place of the driver, such as 4x80GiB
    #[arg(long, value_name = "CARDS")]
    simulate: Option<Cards>,
    /// The interpreter that runs your tests [default: python3]
    #[arg(long, value_name = "PYTHON", value_hint = clap::ValueHint::CommandName)]
    python: Option<OsString>,
    #[arg(long, value_enum, default_value_t)]
    format: TextOrJson,
}

/// Makes this program a child of the doctor's. It is no flag, since completions would offer it.
const PROBE_VARIABLE: &str = "GPUTRACE_DOCTOR_PROBE";

pub fn main(arguments: Arguments) -> Result<u8> {
    if let Ok(name) = std::env::var(PROBE_VARIABLE) {
        let probe: Probe = serde_json::from_str(&name)?;
        return emit(&probe.answer()?, None).map(|()| 0);
    }
    let (disk, scratch) = disk::check()?;
    let children = Children::new(scratch.path(), arguments.simulate.as_ref())?;
    let machine = card::look(&children);
    let (library, path) = loader::library(&children);
    let settings = settings();
    let cuda = machine.driver.as_ref().ok().map(|driver| driver.version);
    let allocation = match &path {
        Some(path) if cuda.is_some() && settings.is_ok() => allocation::check(&children, path),
        _ => Check::skipped("allocation", "it needs the driver, the library and the settings"),
    };
    let mut checks = vec![card::driver(&machine), card::nvml(&machine), library];
    checks.push(loader::preloads());
    checks.extend(python::checks(&children, arguments.python, path.as_deref(), cuda));
    checks.extend([settings, disk, allocation]);

    let diagnosis = Diagnosis::new(checks, children.are_simulated());
    let text = match arguments.format {
        TextOrJson::Text => diagnosis.text(),
        TextOrJson::Json => serde_json::to_string_pretty(&diagnosis)? + "\n",
    };
    emit(&text, None).map(|()| u8::from(!diagnosis.works))
}

fn settings() -> Check {
    let check = || -> Result<()> {
        Settings::load(&std::env::current_dir()?, &Default::default(), &[])?;
        crate::pack::limit()?;
        let node = std::env::var(NODE_VARIABLE).ok().filter(|text| !text.is_empty());
        let complaint = caps::complaints().next().or_else(|| node::parse(&node?).err());
        complaint.map_or(Ok(()), |complaint| Err(anyhow!(complaint)))
    };
    match check() {
        Ok(()) => Check::new("settings", "valid"),
        Err(cause) => Check::new("settings", format!("{cause:#}")).problem("correct or remove it"),
    }
}
