//! Where a run's collector listens. An abstract Unix socket leaves no file in the run, has no limit
//! on the run's path, and can be bound only once, which makes it the lock as well.

use std::io::{ErrorKind, Result};
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;

pub use gputrace_format::collector_link::socket_name as name;

pub fn address(directory: &Path) -> Result<SocketAddr> {
    SocketAddr::from_abstract_name(name(directory)?)
}

/// Held by a `gputrace run` for as long as it lasts, so that a second one on this machine is refused.
/// Other machines may write into the same folder.
pub struct Claim {
    _listener: Option<UnixListener>,
}

impl Claim {
    /// `None` if another launcher has the folder. Where the socket cannot be made, nobody is refused.
    pub fn of(directory: &Path) -> Option<Self> {
        let address = name(directory).and_then(|it| SocketAddr::from_abstract_name(it + "-run"));
        let Ok(address) = address else { return Some(Self { _listener: None }) };
        match UnixListener::bind_addr(&address) {
            Err(cause) if cause.kind() == ErrorKind::AddrInUse => None,
            bound => Some(Self { _listener: bound.ok() }),
        }
    }
}

/// Such a socket has no permissions, so each end checks the other.
pub fn is_owners(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream)
        .is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}
