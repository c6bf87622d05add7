//! Executable graphs, and the memory that their launches take.

use super::allocation::Origin;
use super::graph::Operation;
use super::{Driver, Handle, Ordinal};
use crate::status::{Result, Status, require, valid};
use std::collections::BTreeMap;

const AUTO_FREE_ON_LAUNCH: u64 = 1;

pub struct Exec {
    graph_id: u64,
    flags: u64,
    operations: Vec<Operation>,
}

impl Driver {
    pub fn instantiate(&mut self, graph: Handle, flags: u64) -> Result<Handle> {
        self.current()?;
        valid(flags < 16)?;
        let (graph_id, operations) = (self.graph(graph)?.id, self.flatten(graph)?);
        let second = self.execs.values().any(|exec| exec.graph_id == graph_id);
        require(
            !(second && operations.iter().any(Operation::concerns_memory)),
            Status::NOT_SUPPORTED,
        )?;
        Ok(self.execs.insert(Exec { graph_id, flags, operations }))
    }

    pub fn exec_flags(&self, exec: Handle) -> Result<u64> {
        Ok(self.execs.value(exec)?.flags)
    }

    /// What its launches allocated stays allocated.
    pub fn destroy_exec(&mut self, exec: Handle) -> Result {
        self.execs.remove(exec).map(drop).or(Err(Status::INVALID_VALUE))
    }

    /// Gives a `CUgraphExecUpdateResult`.
    pub fn update_exec(&mut self, exec: Handle, graph: Handle) -> Result<u32> {
        let (graph_id, operations) = (self.graph(graph)?.id, self.flatten(graph)?);
        let exec = self.execs.value_mut(exec)?;
        let mut pairs = exec.operations.iter().zip(&operations);
        Ok(if exec.operations.len() != operations.len() {
            2 // the topology changed
        } else if pairs.any(|(old, new)| old.node_type() != new.node_type()) {
            3 // a node's type changed
        } else {
            (exec.graph_id, exec.operations) = (graph_id, operations);
            0
        })
    }

    pub fn upload(&mut self, exec: Handle, stream: Handle) -> Result {
        self.uncaptured_stream(stream)?;
        self.reserve_peak(self.execs.value(exec)?)
    }

    /// Reserves the most that a launch will hold at once, so that it cannot fail half-way.
    fn reserve_peak(&self, exec: &Exec) -> Result {
        for (ordinal, device) in (0..).zip(&self.devices) {
            let (mut held, mut peak) = (device.graph_memory.used.now.get(), 0);
            let mut sizes = BTreeMap::new();
            for operation in &exec.operations {
                match operation {
                    Operation::Alloc(it)
                        if it.device == ordinal && self.starting_at(it.home.start).is_err() =>
                    {
                        sizes.insert(it.home.start, it.bytes);
                        held += it.bytes;
                        peak = held.max(peak);
                    }
                    Operation::Free(address) => held -= sizes.remove(address).unwrap_or(0),
                    _ => {}
                }
            }
            device.graph_memory.grow_to(peak)?;
        }
        Ok(())
    }

    /// Checks that each allocation will find its address vacant, and each free its address live.
    fn check_launch(&self, exec: &Exec) -> Result {
        let is_live =
            |address| self.starting_at(address).is_ok_and(|it| it.origin == Origin::Graph);
        let mut changed = BTreeMap::new();
        exec.operations.iter().try_for_each(|operation| match *operation {
            Operation::Alloc(ref planned) => {
                changed.insert(planned.home.start, true);
                valid(exec.flags & AUTO_FREE_ON_LAUNCH != 0 || !is_live(planned.home.start))
            }
            Operation::Free(address) => {
                valid(changed.insert(address, false).unwrap_or(is_live(address)))
            }
            _ => Ok(()),
        })
    }

    pub fn launch_graph(&mut self, exec: Handle, stream: Handle) -> Result {
        self.uncaptured_stream(stream)?;
        let exec = self.execs.value(exec)?;
        self.check_launch(exec)?;
        self.reserve_peak(exec)?;
        let operations: Vec<_> =
            exec.operations.iter().filter(|it| it.concerns_memory()).cloned().collect();
        for operation in &operations {
            if let Operation::Alloc(planned) = operation {
                self.allocations.remove(&planned.home.start);
            }
        }
        for operation in operations {
            match operation {
                Operation::Alloc(planned) => {
                    let block = self
                        .device(planned.device)?
                        .graph_memory
                        .take(planned.bytes, planned.home)?;
                    self.publish(block, Origin::Graph, None);
                }
                Operation::Free(address) => self.free_now(address)?,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn trim_graph_memory(&self, device: Ordinal) -> Result {
        self.device(device).map(|device| device.graph_memory.trim(0))
    }

    /// A `CUgraphMem_attribute`.
    pub fn graph_memory_attribute(&mut self, device: Ordinal, attribute: u32) -> Result<u64> {
        self.forbid_during_capture()?;
        let reserve = &self.device(device)?.graph_memory;
        let figures =
            [&reserve.used.now, &reserve.used.high, &reserve.reserved.now, &reserve.reserved.high];
        Ok(figures.get(attribute as usize).ok_or(Status::INVALID_VALUE)?.get())
    }

    pub fn set_graph_memory_attribute(
        &self,
        device: Ordinal,
        attribute: u32,
        value: u64,
    ) -> Result {
        let reserve = &self.device(device)?.graph_memory;
        match (attribute, value) {
            (1, 0) => reserve.used.reset_high(),
            (3, 0) => reserve.reserved.reset_high(),
            _ => return Err(Status::INVALID_VALUE),
        }
        Ok(())
    }
}
