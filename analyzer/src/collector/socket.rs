//! Where a run's collector listens. An abstract Unix socket leaves no file in the run, has no limit
//! on the run's path, and can be bound only once, which makes it the lock as well.

use std::hash::BuildHasher;
use std::io::Result;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::path::Path;

pub fn name(directory: &Path) -> Result<String> {
    let identity = (
        directory.canonicalize()?,
        directory.metadata()?.ino(),
        rustix::process::geteuid().as_raw(),
    );
    Ok(format!("gputrace-{:016x}", foldhash::quality::FixedState::default().hash_one(identity)))
}

pub fn address(directory: &Path) -> Result<SocketAddr> {
    SocketAddr::from_abstract_name(name(directory)?)
}

/// Such a socket has no permissions, so each end checks the other.
pub fn is_owners(stream: &UnixStream) -> bool {
    rustix::net::sockopt::socket_peercred(stream)
        .is_ok_and(|peer| peer.uid == rustix::process::geteuid())
}
