//! Graphs and their nodes. Only the nodes that allocate or free do anything when launched.

use super::addresses::Span;
use super::allocation::Origin;
use super::location::Location;
use super::{Address, Driver, Handle, Ordinal, Width};
use crate::status::{Result, Status, require, valid};
use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;

pub const KERNEL_NODE: u32 = 0;
pub const MEMCPY_NODE: u32 = 1;
pub const MEMSET_NODE: u32 = 2;
pub const HOST_NODE: u32 = 3;
pub const CHILD_NODE: u32 = 4;
pub const EMPTY_NODE: u32 = 5;
pub const EVENT_WAIT_NODE: u32 = 6;
pub const EVENT_RECORD_NODE: u32 = 7;
pub const ALLOC_NODE: u32 = 10;
pub const FREE_NODE: u32 = 11;

/// An allocation that each launch makes, always at one address.
#[derive(Clone)]
pub struct Planned {
    pub home: Rc<Span>,
    pub bytes: u64,
    pub device: Ordinal,
    /// The graph that last got a node to free it.
    freed_by: Cell<Option<Handle>>,
}

#[derive(Clone)]
pub enum Operation {
    Alloc(Planned),
    Free(Address),
    Child(Handle),
    /// Any other `CUgraphNodeType`.
    Inert(u32),
}

impl Operation {
    pub fn node_type(&self) -> u32 {
        match self {
            Self::Alloc(_) => ALLOC_NODE,
            Self::Free(_) => FREE_NODE,
            Self::Child(_) => CHILD_NODE,
            Self::Inert(node_type) => *node_type,
        }
    }

    pub(super) fn concerns_memory(&self) -> bool {
        matches!(self, Self::Alloc(_) | Self::Free(_))
    }
}

#[derive(Clone)]
pub struct Node {
    graph: Handle,
    pub dependencies: Vec<Handle>,
    pub operation: Operation,
}

pub struct Graph {
    pub id: u64,
    /// In the order of their creation, which is also the order that they run in.
    pub nodes: Vec<Handle>,
    is_child: bool,
}

impl Driver {
    pub fn create_graph(&mut self) -> Handle {
        let id = self.next_id();
        self.graphs.insert(Graph { id, nodes: Vec::new(), is_child: false })
    }

    pub fn graph(&self, graph: Handle) -> Result<&Graph> {
        self.graphs.value(graph)
    }

    pub fn node(&self, node: Handle) -> Result<&Node> {
        self.nodes.value(node)
    }

    /// What the graph's launches allocated stays allocated.
    pub fn destroy_graph(&mut self, graph: Handle) -> Result {
        valid(!self.graph(graph)?.is_child)?;
        let mut doomed = vec![graph];
        while let Some(graph) = doomed.pop() {
            for node in self.graphs.remove(graph)?.nodes {
                if let Operation::Child(child) = self.nodes.remove(node)?.operation {
                    doomed.push(child);
                }
            }
        }
        Ok(())
    }

    pub fn plan_allocation(&mut self, location: Location, bytes: u64) -> Result<Planned> {
        self.place(location)?;
        require(location == Location::device(location.id), Status::NOT_SUPPORTED)?;
        valid(bytes > 0)?;
        let home = self.addresses.take(bytes, Width::Bits64)?;
        Ok(Planned { home, bytes, device: location.id, freed_by: Cell::new(None) })
    }

    pub fn add_node(
        &mut self,
        graph: Handle,
        dependencies: Vec<Handle>,
        operation: Operation,
    ) -> Result<Handle> {
        self.check_members(graph, &dependencies)?;
        let is_child = self.graph(graph)?.is_child;
        require(!(is_child && operation.concerns_memory()), Status::NOT_SUPPORTED)?;
        if let Operation::Free(address) = operation {
            self.claim_free(graph, address)?;
        }
        let node = self.nodes.insert(Node { graph, dependencies, operation });
        self.graphs.value_mut(graph)?.nodes.push(node);
        Ok(node)
    }

    fn check_members(&self, graph: Handle, nodes: &[Handle]) -> Result {
        self.graph(graph)?;
        valid(nodes.iter().all(|&node| self.node(node).is_ok_and(|node| node.graph == graph)))
    }

    /// An allocation is freed once by its own graph, or else by any others.
    fn claim_free(&self, graph: Handle, address: Address) -> Result {
        let planned = self.nodes.values().find_map(|node| match &node.operation {
            Operation::Alloc(planned) if planned.home.start == address => {
                Some((node.graph, planned))
            }
            _ => None,
        });
        let Some((owner, planned)) = planned else {
            return valid(self.starting_at(address)?.origin == Origin::Graph);
        };
        valid(planned.freed_by.get().is_none_or(|other| other != owner && graph != owner))?;
        planned.freed_by.set(Some(graph));
        Ok(())
    }

    /// Embeds `child` itself if `moved`, or else a clone.
    pub fn add_child(
        &mut self,
        graph: Handle,
        dependencies: Vec<Handle>,
        child: Handle,
        moved: bool,
    ) -> Result<Handle> {
        self.check_members(graph, &dependencies)?;
        valid(
            child != graph
                && !(moved && (self.graph(child)?.is_child || self.graph(graph)?.is_child)),
        )?;
        let child = if moved { child } else { self.clone_graph(child)? };
        self.graphs.value_mut(child)?.is_child = true;
        self.add_node(graph, dependencies, Operation::Child(child))
    }

    pub fn clone_graph(&mut self, graph: Handle) -> Result<Handle> {
        require(
            !self.flatten(graph)?.iter().any(Operation::concerns_memory),
            Status::NOT_SUPPORTED,
        )?;
        let (clone, originals) = (self.create_graph(), self.graph(graph)?.nodes.clone());
        for &original in &originals {
            let Node { dependencies, operation, .. } = self.node(original)?.clone();
            let copies = originals.iter().zip(&self.graph(clone)?.nodes);
            let copies =
                copies.filter(|(old, _)| dependencies.contains(old)).map(|(_, &new)| new).collect();
            match operation {
                Operation::Child(child) => self.add_child(clone, copies, child, false)?,
                other => self.add_node(clone, copies, other)?,
            };
        }
        Ok(clone)
    }

    /// The graph's operations in order, each child's following its node.
    pub(super) fn flatten(&self, graph: Handle) -> Result<Vec<Operation>> {
        let mut pending: Vec<_> = self.graph(graph)?.nodes.iter().rev().collect();
        let mut operations = Vec::new();
        while let Some(&node) = pending.pop() {
            let operation = self.node(node)?.operation.clone();
            if let Operation::Child(child) = operation {
                pending.extend(self.graph(child)?.nodes.iter().rev());
            }
            operations.push(operation);
        }
        Ok(operations)
    }

    pub(super) fn with_ancestors(&self, nodes: &[Handle]) -> BTreeSet<Handle> {
        let (mut found, mut pending) = (BTreeSet::new(), nodes.to_vec());
        while let Some(node) = pending.pop() {
            if found.insert(node) {
                pending.extend(self.node(node).iter().flat_map(|node| &node.dependencies));
            }
        }
        found
    }
}
