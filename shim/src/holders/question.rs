//! Asks the run's collector, or `gputrace why`, which blocks this process should find the holders of.

use std::ffi::CString;
use std::io::{BufRead, BufReader};
use std::os::fd::AsRawFd;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixStream};
use std::panic::catch_unwind;
use std::time::Duration;

use gputrace_format::collector_link::{socket_name, why_socket_name};
use gputrace_format::procfs::own_pid;

use crate::process::settings;

/// For a collector that is stopped, or far behind.
const PATIENCE: Duration = Duration::from_secs(5);

/// JSON for `gputrace._enquiry`. `None` if nothing is of interest, or there is nobody to ask.
pub fn fetch(occasion: &str) -> Option<CString> {
    let answer = catch_unwind(|| exchange(occasion)).ok()??;
    CString::new(answer).ok().filter(|answer| answer.as_bytes() != b"{}\n")
}

fn exchange(occasion: &str) -> Option<Vec<u8>> {
    let name = match occasion {
        "request" => why_socket_name(&settings::get().directory, own_pid()).ok()?,
        _ => socket_name(&settings::get().directory).ok()?,
    };
    let stream = UnixStream::connect_addr(&SocketAddr::from_abstract_name(name).ok()?).ok()?;
    is_owners(&stream).then_some(())?;
    stream.set_read_timeout(Some(PATIENCE)).ok()?;
    let request = format!(r#"{{"ask":"suspects","pid":{},"occasion":"{occasion}"}}"#, own_pid());
    let line = request + "\n";
    // SAFETY: the bytes of `line`. With the flag, a collector that has ended raises no SIGPIPE.
    let sent = unsafe {
        libc::send(stream.as_raw_fd(), line.as_ptr().cast(), line.len(), libc::MSG_NOSIGNAL)
    };
    (sent == line.len() as isize).then_some(())?;
    let mut answer = Vec::new();
    BufReader::new(stream).read_until(b'\n', &mut answer).ok()?;
    answer.ends_with(b"\n").then_some(answer)
}

/// An abstract socket has no permissions, so each end checks the other.
fn is_owners(stream: &UnixStream) -> bool {
    let mut peer = libc::ucred { pid: 0, uid: libc::uid_t::MAX, gid: 0 };
    let (socket, mut length) = (stream.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
    // SAFETY: `peer` has the type and the length of this option.
    unsafe {
        let peer = (&raw mut peer).cast();
        libc::getsockopt(socket, libc::SOL_SOCKET, libc::SO_PEERCRED, peer, &mut length)
    };
    peer.uid == rustix::process::geteuid().as_raw()
}
