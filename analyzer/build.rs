//! Builds the shim, the simulator and its runtime, which the binary carries: `cargo install`
//! installs only executables.

use std::env::var_os;
use std::path::PathBuf;
use std::process::Command;

fn main() {
    let variable = |name| var_os(name).unwrap_or_else(|| panic!("cargo sets {name}"));
    let (out, target) = (PathBuf::from(variable("OUT_DIR")), variable("TARGET"));
    // Beside the profiles' folders, so that they all share one build.
    let shared = out.ancestors().nth(4).unwrap_or(&out).join("libraries");
    let status = Command::new(variable("CARGO"))
        .args([
            "build",
            "--profile=libraries",
            "--locked",
            "-p",
            "gputrace-shim",
            "-p",
            "gputrace-sim",
            "-p",
            "gputrace-sim-runtime",
            "--target",
        ])
        .args([&target, &"--target-dir".into(), &shared.clone().into()])
        .env_remove("RUSTC_WORKSPACE_WRAPPER")
        .env_remove("CARGO_BUILD_BUILD_DIR")
        .status();
    assert!(status.is_ok_and(|status| status.success()), "the libraries did not build");
    for (built, name) in [
        ("libgputrace_shim.so", "libgputrace.so"),
        ("libgputrace_sim.so", "simulator.so"),
        ("libgputrace_runtime.so", "runtime.so"),
    ] {
        std::fs::copy(shared.join(&target).join("libraries").join(built), out.join(name))
            .expect("a built library");
    }
    for source in ["../format", "../shim", "../sim", "../Cargo.lock", "../Cargo.toml"] {
        println!("cargo::rerun-if-changed={source}");
    }
}
