//! The chain of processes that led to this one, taken at birth, while they still live.
//!
//! It passes through a fork in memory and through an exec in a variable. Either may be out of date
//! by a few generations, which `/proc` fills in.

use std::cell::UnsafeCell;

use arrayvec::ArrayVec;
use gputrace_format::run_directory::LINEAGE_VARIABLE;
use gputrace_format::{Ancestor, ProcessKey, Time};
use once_cell::race::OnceBox;

use super::procfs::{self, Name};

const DEPTH: usize = 64;
/// An engine's worker retitles itself, so its settings are only on a near ancestor's command line.
const LAUNCHERS: usize = 3;
type Chain = ArrayVec<(ProcessKey, Name), DEPTH>;

#[derive(Clone)]
pub struct Lineage {
    pub born: Time,
    /// The first traced process of the line.
    pub root: ProcessKey,
    /// This process first.
    chain: Chain,
}

struct Current(UnsafeCell<Lineage>);
// SAFETY: it is written only by a forked child's handler, when there is no other thread.
unsafe impl Sync for Current {}
static CURRENT: OnceBox<Current> = OnceBox::new();

fn stored() -> &'static Current {
    CURRENT.get_or_init(|| {
        let inherited = std::env::var(LINEAGE_VARIABLE).unwrap_or_default();
        let mut entries = inherited.split(',').filter_map(decode);
        let root = entries.next().map(|(key, _)| key);
        let inherited: Chain = entries.take(DEPTH).collect();
        Box::new(Current(UnsafeCell::new(Lineage::descend_from(root, &inherited))))
    })
}

pub fn current() -> Lineage {
    // SAFETY: see `Current`.
    let stored = unsafe { &*stored().0.get() };
    // A raw `clone` runs no fork handler.
    if stored.key().pid == procfs::own_pid() {
        stored.clone()
    } else {
        Lineage::descend_from(Some(stored.root), &stored.chain)
    }
}

pub fn after_fork_in_child() {
    if let Some(current) = CURRENT.get() {
        // SAFETY: see `Current`.
        let lineage = unsafe { &mut *current.0.get() };
        *lineage = Lineage::descend_from(Some(lineage.root), &lineage.chain);
    }
}

impl Lineage {
    fn descend_from(root: Option<ProcessKey>, inherited: &[(ProcessKey, Name)]) -> Self {
        let born = Time::now();
        let mut chain = Chain::new();
        let (own, mut parent) = match procfs::own_stat() {
            Some(stat) => ((stat.key, stat.name), stat.parent),
            None => ((ProcessKey { pid: procfs::own_pid(), start_ticks: 0 }, Name::new()), 0),
        };
        // After an exec in place, the inherited chain starts with ourselves.
        let inherited =
            &inherited[usize::from(inherited.first().is_some_and(|first| first.0 == own.0))..];
        chain.push(own);
        let (mut met, mut renamed) = (None, None);
        while met.is_none()
            && chain.len() < DEPTH / 2
            && let Ok(stat) = procfs::stat(parent)
        {
            met = inherited.iter().position(|(key, _)| *key == stat.key);
            if met.is_none() {
                chain.push((stat.key, stat.name));
                parent = stat.parent;
            } else {
                renamed = Some((stat.key, stat.name));
            }
        }
        // The walk counts only where it adds to what was inherited. Otherwise the parent has ended,
        // and the walk found whoever adopted us.
        let rest = match met {
            Some(index) if chain.len() > 1 => &inherited[index..],
            _ if inherited.is_empty() => inherited,
            _ => {
                chain.truncate(1);
                inherited
            }
        };
        for ancestor in rest {
            // A test runner is near one end or the other.
            if chain.is_full() {
                chain.remove(DEPTH / 2);
            }
            chain.push(renamed.take_if(|(key, _)| *key == ancestor.0).unwrap_or(ancestor.clone()));
        }
        Self { born, root: root.unwrap_or(chain[0].0), chain }
    }

    pub fn key(&self) -> ProcessKey {
        self.chain[0].0
    }

    pub fn is_root(&self) -> bool {
        self.root == self.key()
    }

    pub fn parent_is(&self, name: &str) -> bool {
        self.chain.get(1).is_some_and(|(_, parent)| parent.as_slice() == name.as_bytes())
    }

    /// Those that still live have their present titles, in full.
    pub fn ancestors(&self) -> Vec<Ancestor> {
        let named = |(distance, (key, name)): (usize, &(ProcessKey, Name))| {
            let living = procfs::stat(key.pid).ok().filter(|stat| stat.key == *key && !stat.ended);
            let at_birth = || (String::from_utf8_lossy(name).into_owned(), Vec::new());
            let (name, mut arguments) = living.map_or_else(at_birth, |stat| procfs::title(&stat));
            arguments.retain(|_| distance < LAUNCHERS);
            Ancestor { key: *key, name, arguments }
        };
        self.chain[1..].iter().enumerate().map(named).collect()
    }

    /// The value of the variable for our descendants: the root, and then the chain.
    pub fn encode(&self) -> String {
        let root = (self.root, Name::new());
        let entries = [&root].into_iter().chain(&self.chain).map(|(key, name)| {
            let name = String::from_utf8_lossy(name).replace(',', " ");
            format!("{}:{}:{name}", key.pid, key.start_ticks)
        });
        entries.collect::<Vec<_>>().join(",")
    }
}

fn decode(entry: &str) -> Option<(ProcessKey, Name)> {
    let mut parts = entry.splitn(3, ':');
    let key =
        ProcessKey { pid: parts.next()?.parse().ok()?, start_ticks: parts.next()?.parse().ok()? };
    Some((key, parts.next()?.bytes().take(16).collect()))
}
