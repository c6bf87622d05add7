//! PyTorch's private pools, which keep their emptied segments from the GPU: each `MemPool`, and the
//! pool of each CUDA graph.

use std::collections::BTreeMap;

use gputrace_format::{Overhead, Time};

use crate::ledger::{Ledger, Notice, ProcessId, StackRef, View};

/// A process's further pools and graphs go unnamed.
const MOST: usize = 4096;

#[derive(Default)]
pub struct PrivatePools(BTreeMap<ProcessId, Vec<PrivatePool>>);

#[derive(Clone, Copy, Debug)]
pub struct PrivatePool {
    /// Where the `MemPool` was made, or the graph's capture ended.
    pub stack: StackRef,
    /// `None` for a graph.
    address: Option<u64>,
    made: Time,
    ended: Option<Time>,
}

impl PrivatePool {
    pub fn is_graphs(&self) -> bool {
        self.address.is_none()
    }
}

impl PrivatePools {
    /// The pool that most likely has a segment from `born`, which PyTorch would not give back at
    /// `now`: the newest `MemPool` that is older, or else the first graph to be finished after it.
    pub fn of_segment(&self, process: ProcessId, born: Time, now: Time) -> Option<PrivatePool> {
        let pools = self.0.get(&process)?.iter();
        let mut alive = pools.filter(|it| it.made <= now && it.ended.is_none_or(|end| end > now));
        let older = alive.clone().rfind(|pool| !pool.is_graphs() && pool.made <= born);
        older.or_else(|| alive.find(|pool| pool.is_graphs() && pool.made >= born)).copied()
    }

    fn add(&mut self, process: ProcessId, stack: StackRef, address: Option<u64>, made: Time) {
        let pools = self.0.entry(process).or_default();
        if pools.len() < MOST {
            pools.push(PrivatePool { stack, address, made, ended: None });
        }
    }
}

impl View for PrivatePools {
    fn notice(&mut self, ledger: &Ledger, notice: &Notice) {
        match *notice {
            Notice::PrivatePool { process, address, made_at: Some(stack) } => {
                self.add(process, stack, Some(address), ledger.now)
            }
            Notice::PrivatePool { process, address, made_at: None } => {
                let mut pools = self.0.get_mut(&process).into_iter().flatten();
                if let Some(pool) = pools.rfind(|pool| pool.address == Some(address)) {
                    pool.ended.get_or_insert(ledger.now);
                }
            }
            Notice::Overhead(call, Overhead::Graph) => {
                self.add(call.process, call.stack, None, call.at)
            }
            _ => {}
        }
    }
}
