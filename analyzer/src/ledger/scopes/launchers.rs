//! Daemons that only start processes for others.
//!
//! Such a daemon is started by whichever test first needs it, and then stays. The workers that it
//! starts later belong to the test that asks for them, unlike the later children of a server.

use gputrace_format::Ancestor;

/// Open MPI 4 and 5 start one of these at a process's first `MPI_Comm_spawn`.
const MPI_DAEMONS: [&str; 3] = ["orted", "prte", "prted"];
const FORK_SERVER: &str = "from multiprocessing.forkserver import main";

/// Whether the first of these ancestors is a launcher. Its own ancestors follow it.
pub(super) fn is_launcher(ancestors: &[Ancestor]) -> bool {
    let is_forked = |one: &Ancestor| one.arguments.iter().any(|word| word.contains(FORK_SERVER));
    let is_daemon = |one: &Ancestor| MPI_DAEMONS.contains(&one.name.as_str());
    match ancestors {
        // The fork server's workers have its command line too.
        [one, rest @ ..] if is_forked(one) => !rest.first().is_some_and(is_forked),
        [one, ..] => is_daemon(one),
        [] => false,
    }
}
