//! What the doctor's children do. Only they load the driver.

use std::ffi::{CStr, c_char, c_int};
use std::path::PathBuf;

use anyhow::Result;
use cudarc::driver::result::{self, DriverError};
use serde::{Deserialize, Serialize};

use super::loader::Object;
use crate::host::nvml;
use crate::libraries::SHIM_NAME;
use crate::units::Bytes;

/// Begins the line that holds a child's answer.
pub const ANSWER: &str = "gputrace-answer ";
pub const DRIVER_NAME: &str = "libcuda.so.1";
/// The probe frees the first, and then exits holding the second.
pub const FREED: Bytes = Bytes(6 << 20);
pub const KEPT: Bytes = Bytes(2 << 20);

#[derive(Clone, Copy, Serialize, Deserialize)]
pub enum Probe {
    /// Answers with a [`Machine`].
    Machine,
    /// Answers with the path of the preloaded library, if there is one.
    Library,
    /// Answers with a [`Refusal`], if there was one.
    Allocate,
}

#[derive(Serialize, Deserialize)]
pub struct Machine {
    pub driver: Result<Driver, Refusal>,
    pub nvml: Result<Nvml, String>,
}

#[derive(Serialize, Deserialize)]
pub struct Driver {
    pub path: PathBuf,
    /// As in 12090 for CUDA 12.9.
    pub version: i32,
    pub cards: Vec<String>,
}

#[derive(Serialize, Deserialize)]
pub enum Refusal {
    NotLoaded(String),
    Returned { call: String, code: u32, name: String },
    Crashed(String),
}

#[derive(Serialize, Deserialize)]
pub struct Nvml {
    pub version: String,
    pub cards: usize,
    /// Whether it lists this process under its own pid. `None` if this process has no context.
    pub lists_us: Option<bool>,
}

impl Probe {
    pub fn answer(self) -> Result<String> {
        let answer = match self {
            Self::Machine => {
                let driver = driver();
                serde_json::to_string(&Machine { nvml: describe_nvml(driver.is_ok()), driver })
            }
            Self::Library => serde_json::to_string(&Object::loaded(SHIM_NAME).map(|it| it.path())),
            Self::Allocate => serde_json::to_string(&allocate().err()),
        };
        Ok(format!("\n{ANSWER}{}\n", answer?))
    }
}

/// Makes a context on the first card, and leaves it current.
fn driver() -> Result<Driver, Refusal> {
    let library = Object::load(DRIVER_NAME).map_err(Refusal::NotLoaded)?;
    let version = start(&library)?;
    let count = result::device::get_count().map_err(refused("cuDeviceGetCount"))?;
    let name = |ordinal| result::device::get(ordinal).and_then(result::device::get_name);
    let cards =
        (0..count).map(name).collect::<Result<_, _>>().map_err(refused("cuDeviceGetName"))?;
    let device = result::device::get(0).map_err(refused("cuDeviceGet"))?;
    // SAFETY: the driver has just given out both the device and the context.
    unsafe { result::primary_ctx::retain(device).and_then(|it| result::ctx::set_current(it)) }
        .map_err(refused("cuDevicePrimaryCtxRetain"))?;
    Ok(Driver { path: library.path(), version, cards })
}

/// Gives the driver's version. This goes past cudarc, which panics at a missing call, and whose enum
/// cannot hold the codes of a newer driver.
fn start(library: &Object) -> Result<i32, Refusal> {
    let missing = || Refusal::NotLoaded(format!("{} is no CUDA driver", library.path().display()));
    // SAFETY: the signatures in `cuda.h`, and outputs that outlive the calls.
    unsafe {
        let init: extern "C" fn(u32) -> u32 = library.function(c"cuInit").ok_or_else(missing)?;
        let get_version: extern "C" fn(&mut c_int) -> u32 =
            library.function(c"cuDriverGetVersion").ok_or_else(missing)?;
        let get_name: Option<extern "C" fn(u32, &mut *const c_char) -> u32> =
            library.function(c"cuGetErrorName");
        if let code @ 1.. = init(0) {
            let mut name = std::ptr::null();
            get_name.map(|get_name| get_name(code, &mut name));
            let name = if name.is_null() { c"an error" } else { CStr::from_ptr(name) };
            let name = name.to_string_lossy().into_owned();
            return Err(Refusal::Returned { call: "cuInit".into(), code, name });
        }
        let mut version = 0;
        get_version(&mut version);
        Ok(version)
    }
}

fn refused(call: &str) -> impl Fn(DriverError) -> Refusal {
    move |DriverError(code)| Refusal::Returned {
        call: call.into(),
        code: code as u32,
        name: format!("{code:?}"),
    }
}

fn describe_nvml(has_context: bool) -> Result<Nvml, String> {
    let library = nvml::open()?;
    let cards = nvml::list(&library);
    let listed = cards.iter().filter_map(|(_, device)| device.running_compute_processes().ok());
    let lists_us = listed.flatten().any(|process| process.pid == std::process::id());
    Ok(Nvml {
        version: library.sys_driver_version().map_err(|cause| cause.to_string())?,
        cards: cards.len(),
        lists_us: has_context.then_some(lists_us),
    })
}

fn allocate() -> Result<(), Refusal> {
    driver()?;
    // SAFETY: a context is current, and the memory is never used.
    unsafe {
        let passing = result::malloc_sync(FREED.0 as usize).map_err(refused("cuMemAlloc"))?;
        result::free_sync(passing).map_err(refused("cuMemFree"))?;
        result::malloc_sync(KEPT.0 as usize).map(drop).map_err(refused("cuMemAlloc"))
    }
}
