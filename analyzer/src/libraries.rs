//! The libraries that this binary carries, as files at paths that outlast it: a leaked process may
//! start children long after its launcher has gone.

use std::env::{current_exe, home_dir, temp_dir, var_os};
use std::fs::{DirBuilder, Permissions};
use std::hash::BuildHasher;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use gputrace_format::run_directory::RUNTIME_NAME;
use rustix::fs::StatVfsMountFlags;

pub const SHIM_NAME: &str = "libgputrace.so";
static SHIM: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/libgputrace.so"));
static SIMULATOR: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/simulator.so"));
static RUNTIME: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/runtime.so"));

pub fn shim() -> Result<PathBuf> {
    from_wheel().map_or_else(|| Ok(unpack(&[(SHIM_NAME, SHIM)])?.join(SHIM_NAME)), Ok)
}

/// Whether that file is the library of this very build.
pub fn is_shim(path: &Path) -> bool {
    holds(path, SHIM)
}

/// A folder for `LD_LIBRARY_PATH`. NVML is a copy, since the loader takes a link for the same library.
pub fn simulator() -> Result<PathBuf> {
    let folder = unpack(&[
        ("libcuda.so.1", SIMULATOR),
        ("libnvidia-ml.so.1", SIMULATOR),
        (RUNTIME_NAME, RUNTIME),
    ])?;
    for name in ["libcuda.so", "libnvidia-ml.so"] {
        let linked = std::os::unix::fs::symlink(format!("{name}.1"), folder.join(name));
        linked.or_else(|cause| if folder.join(name).exists() { Ok(()) } else { Err(cause) })?;
    }
    Ok(folder)
}

pub fn runtime() -> Result<PathBuf> {
    Ok(simulator()?.join(RUNTIME_NAME))
}

/// The loader splits its lists at both.
fn is_listable(path: &Path) -> bool {
    !path.to_string_lossy().contains([' ', ':'])
}

fn holds(path: &Path, contents: &[u8]) -> bool {
    std::fs::read(path).is_ok_and(|found| found == contents)
}

fn from_wheel() -> Option<PathBuf> {
    let pythons = current_exe().ok()?.parent()?.parent()?.join("lib").read_dir().ok()?.flatten();
    let pythons =
        pythons.filter(|entry| entry.file_name().to_string_lossy().starts_with("python3"));
    let copies = pythons.flat_map(|entry| {
        ["site-packages", "dist-packages"].map(|packages| entry.path().join(packages))
    });
    copies
        .map(|packages| packages.join("gputrace/lib").join(SHIM_NAME))
        .find(|path| is_listable(path) && is_shim(path))
}

fn unpack(files: &[(&str, &[u8])]) -> Result<PathBuf> {
    let user = rustix::process::geteuid().as_raw();
    let cache =
        var_os("XDG_CACHE_HOME").map(PathBuf::from).or_else(|| Some(home_dir()?.join(".cache")));
    let homes = cache
        .map(|cache| cache.join("gputrace"))
        .into_iter()
        .chain([temp_dir().join(format!("gputrace-{user}"))]);
    let build = format!("{:016x}", foldhash::quality::FixedState::default().hash_one(files));
    let mut causes = Vec::new();
    for home in homes.filter(|home| home.is_absolute()) {
        let attempt = || -> Result<PathBuf> {
            let folder = home.join(&build);
            ensure!(is_listable(&folder), "the loader cannot take a path with a space or a colon");
            DirBuilder::new().recursive(true).mode(0o755).create(&folder)?;
            ensure!(home.symlink_metadata()?.uid() == user, "it belongs to another user");
            ensure!(
                !rustix::fs::statvfs(&folder)?.f_flag.contains(StatVfsMountFlags::NOEXEC),
                "it is mounted noexec"
            );
            let files = files.iter().map(|(name, contents)| (folder.join(name), contents));
            for (path, contents) in files.filter(|(path, contents)| !holds(path, contents)) {
                let file = tempfile::Builder::new()
                    .permissions(Permissions::from_mode(0o755))
                    .tempfile_in(&folder)?;
                std::fs::write(&file, contents)?;
                file.persist(path)?;
            }
            Ok(folder)
        };
        match attempt() {
            Ok(folder) => return Ok(folder),
            Err(cause) => causes.push(format!("{}: {cause}", home.display())),
        }
    }
    Err(anyhow!(
        "cannot unpack {} ({}); set XDG_CACHE_HOME to a writable folder",
        files[0].0,
        causes.join("; ")
    ))
}
