//! The driver and NVML, as an untraced program finds them.

use std::collections::BTreeMap;

use super::check::Check;
use super::children::Children;
use super::probe::{DRIVER_NAME, Machine, Probe, Refusal};
use crate::units::count;

const INSTALL: &str = "install NVIDIA's driver, or start the container with `--gpus all`. With no GPU, \
    try `gputrace doctor --simulate 80GiB`";
const IN_CONTAINER: &str = "install the NVML that comes with the driver; in a container, add `utility` \
    to NVIDIA_DRIVER_CAPABILITIES";

pub fn look(children: &Children) -> Machine {
    children.probe(Probe::Machine, None).unwrap_or_else(|cause| Machine {
        driver: Err(Refusal::Crashed(format!("{cause:#}"))),
        nvml: Err(String::new()),
    })
}

/// `12.9`, for 12090.
pub fn cuda_version(version: i32) -> String {
    format!("{}.{}", version / 1000, version % 1000 / 10)
}

pub fn driver(machine: &Machine) -> Check {
    let driver = match &machine.driver {
        Ok(driver) => driver,
        Err(refusal) => return refused("driver", refusal),
    };
    let mut kinds = BTreeMap::<_, usize>::new();
    driver.cards.iter().for_each(|name| *kinds.entry(name).or_default() += 1);
    let cards: Vec<_> = kinds.iter().map(|(name, number)| format!("{number} x {name}")).collect();
    let (version, path) = (cuda_version(driver.version), driver.path.display());
    Check::new("driver", format!("CUDA {version}, {}, from {path}", cards.join(", ")))
}

pub fn refused(check: &'static str, refusal: &Refusal) -> Check {
    match refusal {
        Refusal::NotLoaded(cause) => {
            Check::new(check, format!("{DRIVER_NAME} cannot be loaded: {cause}")).problem(INSTALL)
        }
        Refusal::Returned { call, code, name } => {
            Check::new(check, format!("{call} returned {name} ({code})")).problem(remedy(*code))
        }
        Refusal::Crashed(cause) => {
            Check::new(check, format!("a program that only starts the driver failed: {cause}"))
                .problem("see whether `nvidia-smi` works, and try again with LD_PRELOAD unset")
        }
    }
}

/// For a `CUresult`.
fn remedy(code: u32) -> String {
    let remedy = match (code, std::env::var("CUDA_VISIBLE_DEVICES")) {
        (100 | 101, Ok(visible)) => {
            return format!(
                "CUDA_VISIBLE_DEVICES is {visible:?}; unset it, or name GPUs that exist"
            );
        }
        (100, _) => "see whether `nvidia-smi` lists a GPU, and that you may open /dev/nvidia*",
        (2, _) => "the GPU is full; `gputrace ps` shows who holds it",
        (34, _) => "that is the toolkit's stub; take its `stubs` folder off LD_LIBRARY_PATH",
        (46, _) => "the GPU is busy or exclusive; choose another with CUDA_VISIBLE_DEVICES",
        (802, _) => "start NVIDIA's fabric manager, and wait until it is ready",
        (803 | 804, _) => {
            "this libcuda does not fit the kernel's module; take any `compat` folder off \
             LD_LIBRARY_PATH, or reboot if the driver was upgraded"
        }
        _ => "see whether `nvidia-smi` works, and what `dmesg` says of NVRM",
    };
    remedy.to_owned()
}

pub fn nvml(machine: &Machine) -> Check {
    let lacking = "so reports lack the GPU's own figures, and untraced processes go unseen";
    let check = |message| Check::new("nvml", message);
    match (&machine.nvml, &machine.driver) {
        (_, Err(Refusal::Crashed(_))) | (Err(_), Err(Refusal::NotLoaded(_))) => {
            Check::skipped("nvml", "it comes with the driver")
        }
        (Err(cause), _) => check(format!("{cause}, {lacking}")).warning(IN_CONTAINER),
        (Ok(nvml), _) if nvml.cards == 0 => check(format!("it lists no GPU, {lacking}"))
            .warning("see whether `nvidia-smi -L` lists one for this user"),
        (Ok(nvml), _) if nvml.lists_us == Some(false) => {
            let message = "it does not list processes by this machine's or container's pids, so \
                what untraced processes hold is `unmatched`; leaks are still found";
            check(message.into()).warning("in a container, share the host's pids: `--pid=host`")
        }
        (Ok(nvml), _) => check(format!("driver {}, {}", nvml.version, count(nvml.cards, "GPU"))),
    }
}
