use std::ffi::{OsStr, OsString};
use std::io::{Error, ErrorKind};
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use anyhow::{Context, Result, anyhow, ensure};
use gputrace_format::run_directory::{
    DIRECTORY_VARIABLE, FOLLOW_EXEC_VARIABLE, LINEAGE_VARIABLE, fresh,
};

use super::signals::{Forwarder, Interim, end_like};
use super::{report, report_of, tell};
use crate::collector::client::Client;
use crate::collector::{Claim, record_losses};
use crate::host::key_of;
use crate::run::{PLUGIN_SUMMARY, RUN_SETTINGS, SIMULATOR_STATE, has_logs, make_folder};
use crate::settings::{Settings, store_settings, variable_of};
use crate::simulate::Cards;
use crate::{libraries, render};

/// Trace a command and its descendants, then print a summary and write the report. Exits with the command's exit code
#[derive(clap::Args)]
pub struct Arguments {
    /// The run's folder [default: GPUTRACE_DIR, or a new one under gputrace-runs/]
    #[arg(long, value_name = "RUN")]
    dir: Option<PathBuf>,
    /// Use simulated GPUs in place of the driver, such as 4x80GiB
    #[arg(long, value_name = "CARDS")]
    simulate: Option<Cards>,
    /// Keep tracing children whose environment is cleared, or whose LD_PRELOAD is overwritten
    #[arg(long)]
    follow_exec: bool,
    /// At the end, end the processes that the run has left on the GPU
    #[arg(long)]
    reap: bool,
    /// How long another process may take to release a test's memory [default: 10]
    #[arg(long, value_name = "SECONDS")]
    wait: Option<String>,
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn main(arguments: Arguments) -> Result<u8> {
    let flags =
        [("follow-exec", arguments.follow_exec.then(|| "1".to_owned())), ("wait", arguments.wait)];
    let flags: Vec<_> =
        flags.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).collect();
    let settings = Settings::load(&std::env::current_dir()?, &Default::default(), &flags)?;
    let directory = choose_directory(arguments.dir)?;
    let _claim = claim(&directory)?;
    crate::run::prune(&directory, settings.keep);
    let prepared = prepare(&directory, &settings);
    let needs_scratch = prepared.is_err() && arguments.simulate.is_some();
    let scratch = needs_scratch.then(tempfile::tempdir).transpose()?;
    let state =
        scratch.as_ref().map_or(&*directory, |scratch| scratch.path()).join(SIMULATOR_STATE);
    let runtime = arguments.simulate.is_some().then(libraries::runtime).transpose()?;
    let simulated =
        arguments.simulate.map(|cards| cards.variables(&state)).transpose()?.unwrap_or_default();

    let mut command = Command::new(&arguments.command[0]);
    command.args(&arguments.command[1..]).envs(simulated.iter().cloned());
    let ours: Vec<_> = runtime.into_iter().chain(prepared.as_ref().ok().cloned()).collect();
    command.envs((!ours.is_empty()).then(|| ("LD_PRELOAD", preloads(&ours))));
    let mut collector = None;
    match &prepared {
        Ok(_) => {
            command.env(DIRECTORY_VARIABLE, &directory).env_remove(LINEAGE_VARIABLE);
            command.envs(flags.iter().map(|(key, value)| (variable_of(key), value)));
            command.envs(settings.follow_exec.then_some((FOLLOW_EXEC_VARIABLE, "1")));
            let joined = Client::join(&directory, std::process::id(), &simulated);
            collector = joined
                .inspect_err(|cause| {
                    tell(&format!("gputrace: the run has no collector: {cause:#}\n"))
                })
                .ok();
        }
        Err(cause) => tell(&format!("gputrace: {cause}. The program runs untraced.\n")),
    }
    let mut forwarder = Forwarder::new()?;
    let interim = prepared.is_ok().then(|| Interim::watch(&directory).ok()).flatten();
    let (key, status) = match command.spawn() {
        Ok(child) => (key_of(child.id()), forwarder.wait(child)?),
        Err(cause) => return Ok(could_not_start(&arguments.command[0], &cause)),
    };
    if prepared.is_ok() {
        let ended = Some((key, status.into_raw()));
        let left = collector.map(|it| it.leave(std::process::id(), ended, settings.wait));
        // If this cannot be written, nor can the report, which says so.
        let _ = record_losses(&directory, RUN_SETTINGS, left.is_none_or(|left| left.is_ok()));
        drop(interim);
        tell(
            &conclude(&directory)
                .unwrap_or_else(|cause| format!("gputrace: no report: {cause:#}\n")),
        );
        if arguments.reap || settings.reap {
            tell(
                &reap_after(&directory, &simulated)
                    .unwrap_or_else(|cause| format!("gputrace: nothing was reaped: {cause:#}\n")),
            );
        }
    }
    drop(scratch);
    Ok(end_like(status))
}

/// Makes the run's folder, and gives the library.
fn prepare(directory: &Path, settings: &Settings) -> Result<PathBuf> {
    let library = libraries::shim()?;
    store_settings(directory, RUN_SETTINGS, settings).map_err(|cause| {
        let (directory, cause) = (directory.display(), cause.root_cause());
        anyhow!("cannot write to {directory}: {cause}; set --dir to a writable folder")
    })?;
    Ok(library)
}

fn choose_directory(given: Option<PathBuf>) -> Result<PathBuf> {
    // Inside another run, the variable names that run's folder.
    let named = std::env::var_os(DIRECTORY_VARIABLE)
        .filter(|named| !named.is_empty() && std::env::var_os(LINEAGE_VARIABLE).is_none());
    Ok(absolute(given.or(named.map(Into::into)).unwrap_or_else(|| fresh(std::process::id())))?)
}

/// The claim comes before the look for logs, so that no other run can begin between the two.
fn claim(directory: &Path) -> Result<Claim> {
    // `prepare` says why a folder cannot be made, and the program then runs untraced.
    let _ = make_folder(directory);
    let shown = directory.display();
    let claim = Claim::of(directory).with_context(|| {
        format!("another `gputrace run` is recording into {shown}; name another folder with --dir")
    })?;
    ensure!(
        !has_logs(directory),
        "{shown} already holds a run; remove it, or name another folder with --dir"
    );
    Ok(claim)
}

/// Ours go last, since a sanitizer's runtime must come first; any other build of ours is dropped.
pub fn preloads(ours: &[PathBuf]) -> OsString {
    let listed = std::env::var("LD_PRELOAD").unwrap_or_default();
    let is_ours =
        |entry: &str| ours.iter().any(|it| it.file_name() == Path::new(entry).file_name());
    let others = listed.split([':', ' ']).filter(|entry| !entry.is_empty() && !is_ours(entry));
    let all = others.map(OsStr::new).chain(ours.iter().map(|library| library.as_os_str()));
    all.collect::<Vec<_>>().join(":".as_ref())
}

fn conclude(directory: &Path) -> Result<String> {
    let report = report_of(directory, None)?;
    let summary = render::text::summary(&report);
    // The plugin may have printed the same findings a moment ago.
    let printed = std::fs::read_to_string(directory.join(PLUGIN_SUMMARY)).unwrap_or_default();
    let is_repeat = !printed.is_empty() && printed.lines().skip(1).eq(summary.lines().skip(1));
    let summary = if is_repeat { format!("gputrace: {}\n", report.headline()) } else { summary };
    Ok(summary + &report::write_page(directory, &report))
}

/// In a process of its own, since a simulated NVML is found only through the environment.
fn reap_after(directory: &Path, simulated: &[(String, OsString)]) -> Result<String> {
    let mut reap = Command::new(std::env::current_exe()?);
    let done =
        reap.args(["reap", "--yes"]).arg(directory).envs(simulated.iter().cloned()).output()?;
    Ok(String::from_utf8_lossy(&[done.stdout, done.stderr].concat()).into_owned())
}

/// With a shell's exit codes.
pub fn could_not_start(program: &OsStr, cause: &Error) -> u8 {
    tell(&format!("gputrace: cannot run {}: {cause}\n", program.display()));
    if cause.kind() == ErrorKind::NotFound { 127 } else { 126 }
}
