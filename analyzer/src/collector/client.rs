//! Starts a run's collector if it has none, and talks to it.

use std::ffi::OsString;
use std::io::{BufRead, BufReader, ErrorKind, Write};
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Result, ensure};
use gputrace_format::ProcessKey;
use serde::de::DeserializeOwned;

pub use super::socket::name as socket_name;
use super::{Request, socket};

/// NVML can take this long to start on a machine with many cards and no persistence mode.
const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client {
    stream: BufReader<UnixStream>,
    /// The collector, if this process started it.
    child: Option<Child>,
}

impl Client {
    /// The collector lasts until `owner`, and every other process that joined, has left or ended.
    pub fn join(directory: &Path, owner: u32, variables: &[(String, OsString)]) -> Result<Self> {
        // The first try may meet a collector that is just finishing.
        Self::try_join(directory, owner, variables)
            .or_else(|_| Self::try_join(directory, owner, variables))
    }

    fn try_join(directory: &Path, owner: u32, variables: &[(String, OsString)]) -> Result<Self> {
        let address = socket::address(directory)?;
        let child = match UnixListener::bind_addr(&address) {
            Ok(listener) => Some(start(directory, listener, variables)?),
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => None,
            Err(cause) => return Err(cause.into()),
        };
        let stream = UnixStream::connect_addr(&address)?;
        ensure!(socket::is_owners(&stream), "another user's process has its socket");
        let mut client = Self { stream: BufReader::new(stream), child };
        client.ask(&Request::Join { pid: owner }, Duration::ZERO)?;
        Ok(client)
    }

    /// `wait` is how long the answer may rightly take.
    pub fn ask(&mut self, request: &Request, wait: Duration) -> Result<()> {
        self.exchange(request, wait).map(drop)
    }

    pub fn query<T: DeserializeOwned>(&mut self, request: &Request) -> Result<T> {
        Ok(serde_json::from_str(&self.exchange(request, Duration::ZERO)?)?)
    }

    fn exchange(&mut self, request: &Request, wait: Duration) -> Result<String> {
        self.stream.get_ref().set_read_timeout(Some(wait + PATIENCE))?;
        self.stream.get_mut().write_all((serde_json::to_string(request)? + "\n").as_bytes())?;
        let mut answer = String::new();
        ensure!(self.stream.read_line(&mut answer)? > 0, "it has ended");
        Ok(answer)
    }

    /// Waits for what may still be released in time, and lets the collector go.
    pub fn leave(
        mut self,
        owner: u32,
        command: Option<(ProcessKey, i32)>,
        wait: Duration,
    ) -> Result<()> {
        self.ask(&Request::Over { pid: owner, command }, wait)?;
        self.ask(&Request::Settle { pid: owner }, wait)?;
        self.ask(&Request::Leave { pid: owner }, Duration::ZERO)?;
        self.child.map(|mut child| child.try_wait()).transpose()?;
        Ok(())
    }
}

fn start(
    directory: &Path,
    listener: UnixListener,
    variables: &[(String, OsString)],
) -> Result<Child> {
    let mut command = Command::new(std::env::current_exe()?);
    command.args(["internal", "collect"]).arg(directory).envs(variables.iter().cloned());
    command.stdin(OwnedFd::from(listener)).stdout(Stdio::null()).stderr(Stdio::null());
    // SAFETY: one system call. In a session of its own, it outlives a signal to the tests' group.
    unsafe { command.pre_exec(|| Ok(rustix::process::setsid().map(drop)?)) };
    Ok(command.spawn()?)
}
