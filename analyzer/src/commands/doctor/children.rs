//! Runs the doctor's children, and reads their answers.

use std::ffi::{OsStr, OsString};
use std::io::{Read, Seek};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use gputrace_format::run_directory::{DIRECTORY_VARIABLE, FOLLOW_EXEC_VARIABLE, LINEAGE_VARIABLE};
use serde::de::DeserializeOwned;

use super::probe::{ANSWER, Probe};
use super::{PROBE_VARIABLE, loader};
use crate::simulate::{CARDS_VARIABLE, Cards};

/// A driver can take a minute to start on a machine with many cards and no persistence mode.
const PATIENCE: Duration = Duration::from_secs(90);

pub struct Children {
    scratch: PathBuf,
    simulator: Vec<(String, OsString)>,
}

impl Children {
    pub fn new(scratch: &Path, cards: Option<&Cards>) -> Result<Self> {
        let simulator = cards.map(|cards| cards.variables(&scratch.join("simulator")));
        Ok(Self { scratch: scratch.into(), simulator: simulator.transpose()?.unwrap_or_default() })
    }

    pub fn are_simulated(&self) -> bool {
        !self.simulator.is_empty() || std::env::var_os(CARDS_VARIABLE).is_some()
    }

    /// Where a traced child records.
    pub fn run_directory(&self) -> PathBuf {
        self.scratch.join("run")
    }

    /// With the user's other preloads, then `library`, and outside any run that the doctor is in.
    pub fn command(&self, program: impl AsRef<OsStr>, library: Option<&Path>) -> Command {
        let others = loader::listed().into_iter().filter(|entry| !loader::is_ours(entry));
        let preloads = others.chain(library.map(Into::into)).map(PathBuf::into_os_string);
        let mut command = Command::new(program);
        command.envs(self.simulator.iter().cloned());
        command.env("LD_PRELOAD", preloads.collect::<Vec<_>>().join(":".as_ref()));
        command.env(DIRECTORY_VARIABLE, self.run_directory());
        command.env_remove(LINEAGE_VARIABLE).env_remove(FOLLOW_EXEC_VARIABLE);
        command
    }

    pub fn probe<T: DeserializeOwned>(&self, probe: Probe, library: Option<&Path>) -> Result<T> {
        let mut command = self.command(std::env::current_exe()?, library);
        // cudarc panics at a missing call, and its message must be the last line.
        command.env_remove("RUST_BACKTRACE");
        ask(command.arg("doctor").env(PROBE_VARIABLE, serde_json::to_string(&probe)?))
    }
}

/// The JSON that the command prints after [`ANSWER`]. Preloads may print too.
pub fn ask<T: DeserializeOwned>(command: &mut Command) -> Result<T> {
    // A file, since a process that the command leaves behind would keep a pipe open.
    let mut output =
        std::fs::File::from(rustix::fs::memfd_create("answer", rustix::fs::MemfdFlags::CLOEXEC)?);
    command.stdin(Stdio::null()).stdout(output.try_clone()?).stderr(output.try_clone()?);
    let (mut child, began) = (command.spawn()?, Instant::now());
    let status = loop {
        match child.try_wait()? {
            Some(status) => break status,
            None if began.elapsed() < PATIENCE => std::thread::sleep(Duration::from_millis(10)),
            None => {
                // Not waited for: a process that is stuck in the driver may never end.
                child.kill()?;
                bail!("it gave no answer in {} s", PATIENCE.as_secs());
            }
        }
    };
    let mut bytes = Vec::new();
    output.rewind()?;
    output.read_to_end(&mut bytes)?;
    let text = String::from_utf8_lossy(&bytes);
    let last = text.lines().rfind(|line| !line.trim().is_empty() && !line.starts_with("note: "));
    ensure!(
        status.success(),
        "it ended with {status}{}",
        last.map_or("".into(), |it| format!(": {it}"))
    );
    let answer = text.lines().find_map(|line| line.strip_prefix(ANSWER));
    Ok(serde_json::from_str(answer.context("it gave no answer")?)?)
}
