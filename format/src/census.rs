//! Which processes live, as one of them saw it.

use serde::{Deserialize, Serialize};

use crate::{ProcessKey, Time, procfs};

/// Of the writer's domain. A process whose log began before `began` and that is not listed has ended.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Census {
    pub began: Time,
    /// In the order of their keys.
    pub alive: Vec<Living>,
    /// Those of all processes that have ended, and of the writer if it is about to.
    pub fork_holders: Vec<ForkHolder>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Living {
    pub key: ProcessKey,
    /// Its parent now, or zero if that is not known.
    pub parent: u32,
}

/// A process that was forked from `of` and still has the driver's descriptors. The card gets the
/// memory of `of` back only when they are closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ForkHolder {
    pub of: ProcessKey,
    pub key: ProcessKey,
    pub name: String,
}

impl Census {
    pub fn find(&self, key: ProcessKey) -> Option<&Living> {
        self.alive.get(self.alive.binary_search_by_key(&key, |living| living.key).ok()?)
    }
}

impl Living {
    /// `None` if it has ended. In doubt, it lives.
    pub fn look(key: ProcessKey) -> Option<Self> {
        match procfs::stat(key.pid) {
            Ok(stat) => (!stat.ended && (stat.key == key || key.start_ticks == 0))
                .then_some(Self { key, parent: stat.parent }),
            // `/proc` may hide a process that exists.
            Err(_) => procfs::exists(key.pid).then_some(Self { key, parent: 0 }),
        }
    }
}
