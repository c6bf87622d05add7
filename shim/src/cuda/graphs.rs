//! Graph memory nodes. They take and give back memory when their graph is launched.

use std::collections::BTreeMap;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex};

use gputrace_format::{Key, Kind, Location, Memory, Origin, Overhead, PoolId};

use super::call::Call;
use super::types::{AllocationNode, CuResult, NodeParameters, Opaque, SUCCESS, number, read};
use super::{Queries, pools};
use crate::process::Process;
use crate::recorder::Recorder;

const CHILD_GRAPH: u32 = 4;
const ALLOCATION: u32 = 10;
const FREE: u32 = 11;

#[derive(Default)]
pub struct Known {
    /// Most programs' graphs have no memory nodes, and their launches cost only a look at this.
    any: AtomicBool,
    /// Where each allocation node was made, by its address.
    sites: Mutex<BTreeMap<u64, Origin>>,
    executables: Mutex<BTreeMap<u64, Arc<Effects>>>,
}

/// What outlasts one launch. Memory that a graph takes and frees shows only in the reserve.
#[derive(Default)]
struct Effects {
    allocations: Vec<AllocationNode>,
    frees: Vec<u64>,
    places: Vec<Location>,
}

impl Effects {
    fn gather(&mut self, driver: &Queries, graph: Opaque) {
        for node in driver.nodes(graph).unwrap_or_default() {
            match driver.node_type(node) {
                Some(ALLOCATION) => self.allocations.extend(driver.allocation_node(node)),
                Some(FREE) => self.frees.extend(driver.free_node(node)),
                Some(CHILD_GRAPH) => driver
                    .child_graph(node)
                    .into_iter()
                    .for_each(|child| self.gather(driver, child)),
                _ => {}
            }
        }
    }

    fn of(driver: &Queries, graph: Opaque) -> Self {
        let mut effects = Self::default();
        effects.gather(driver, graph);
        effects.places = effects.allocations.iter().map(|node| node.properties.place()).collect();
        effects.places.dedup();
        // An address can serve several nodes in turn, so each free ends the earliest of them.
        let mut frees = BTreeMap::<u64, usize>::new();
        effects.frees.iter().for_each(|address| *frees.entry(*address).or_default() += 1);
        effects.allocations.retain(|node| {
            frees.get_mut(&node.address).filter(|left| **left > 0).map(|left| *left -= 1).is_none()
        });
        effects.frees =
            frees.into_iter().filter(|(_, left)| *left > 0).map(|(address, _)| address).collect();
        effects
    }
}

pub fn remember_site(recorder: &mut Recorder, address: u64) {
    let origin = recorder.origin();
    if let Ok(mut sites) = recorder.process.cuda.graphs.sites.lock() {
        sites.insert(address, origin);
    }
}

pub fn add_allocation(call: Call, node: *const AllocationNode) -> CuResult {
    call.then(0, |recorder| {
        read(node).into_iter().for_each(|node| remember_site(recorder, node.address))
    })
}

pub fn add_node(call: Call, node: *const NodeParameters) -> CuResult {
    let result = (call.real)();
    if result == SUCCESS
        && let Some(node) = read(node).filter(|node| node.node_type == ALLOCATION)
    {
        call.observe(|recorder| remember_site(recorder, node.allocation.address));
    }
    result
}

pub fn instantiate(call: Call, out: *mut u64, graph: Opaque) -> CuResult {
    call.then(0, |recorder| {
        recorder.overhead(Overhead::Graph);
        describe(recorder, number(out), graph);
    })
}

pub fn update(call: Call, executable: u64, graph: Opaque) -> CuResult {
    call.then(0, |recorder| describe(recorder, executable, graph))
}

fn describe(recorder: &mut Recorder, executable: u64, graph: Opaque) {
    let effects = Effects::of(&recorder.loaded().driver, graph);
    for place in &effects.places {
        graph_pool(*place).into_iter().for_each(|pool| pools::watch(recorder, pool, *place));
    }
    // Instantiation can upload the graph.
    pools::record_reserves(recorder);
    let known = &recorder.process.cuda.graphs;
    let Ok(mut executables) = known.executables.lock() else { return };
    if effects.places.is_empty() && effects.frees.is_empty() {
        executables.remove(&executable);
    } else {
        executables.insert(executable, Arc::new(effects));
        known.any.store(true, Relaxed);
    }
}

fn graph_pool(place: Location) -> Option<PoolId> {
    if let Location::Device(device) = place { Some(PoolId::Graphs(device)) } else { None }
}

fn with_executables<T>(
    call: &Call,
    work: impl FnOnce(&mut BTreeMap<u64, Arc<Effects>>) -> Option<T>,
) -> Option<T> {
    let known = &Process::running()?.cuda.graphs;
    known
        .any
        .load(Relaxed)
        .then(|| call.observe(|_| work(&mut *known.executables.lock().ok()?)))??
}

pub fn launch(call: Call, executable: u64) -> CuResult {
    let Some(effects) = with_executables(&call, |known| known.get(&executable).cloned()) else {
        return (call.real)();
    };
    let frees = call.observe(|recorder| {
        let releases =
            effects.frees.iter().map(|address| Memory::Release { key: Key::Pointer(*address) });
        releases.map(|release| recorder.announce(release)).collect::<Vec<_>>()
    });
    let wanted =
        effects.allocations.iter().fold(0, |sum: u64, node| sum.saturating_add(node.bytes));
    let result = call.then(wanted, |recorder| {
        effects.allocations.iter().for_each(|node| record_allocation(recorder, node));
        pools::record_reserves(recorder);
    });
    frees.into_iter().flatten().for_each(|free| free.settle(result == SUCCESS));
    result
}

/// A relaunch that frees the last launch's block by itself gives the same key, which replaces it.
fn record_allocation(recorder: &mut Recorder, node: &AllocationNode) {
    let site = recorder
        .process
        .cuda
        .graphs
        .sites
        .lock()
        .ok()
        .and_then(|sites| sites.get(&node.address).copied());
    let (origin, place) = (site.unwrap_or_else(|| recorder.origin()), node.properties.place());
    let (key, bytes, pool) = (Key::Pointer(node.address), node.bytes, graph_pool(place));
    recorder.memory(Memory::Allocate {
        key,
        bytes,
        kind: Kind::Graph,
        place,
        context: None,
        pool,
        origin,
    });
}

pub fn destroy(call: Call, executable: u64) -> CuResult {
    with_executables(&call, |known| known.remove(&executable));
    pools::may_shrink(call)
}
