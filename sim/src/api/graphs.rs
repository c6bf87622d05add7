//! Calls on graphs.

use crate::args::{In, Out};
use crate::driver::graph::{
    ALLOC_NODE, CHILD_NODE, EMPTY_NODE, FREE_NODE, HOST_NODE, KERNEL_NODE, MEMCPY_NODE,
    MEMSET_NODE, Operation,
};
use crate::driver::location::{Location, PoolProperties, Properties};
use crate::driver::{Address, Driver, Handle, Ordinal};
use crate::status::{Result, Status, require, valid};

const INSTANTIATE_UPLOAD: u64 = 2;

/// `CUDA_MEM_ALLOC_NODE_PARAMS`.
#[repr(C)]
struct AllocParams {
    pool: PoolProperties,
    access: [u64; 2],
    bytes: u64,
    address: Address,
}

/// How `CUgraphNodeParams` begins, for a node whose own parameters are a `T`.
#[repr(C)]
struct NodeParams<T>([u32; 4], T);

/// `CUDA_CHILD_GRAPH_NODE_PARAMS`.
#[repr(C)]
struct ChildParams {
    graph: Handle,
    moved: u32,
}

/// `CUDA_GRAPH_INSTANTIATE_PARAMS`.
#[repr(C)]
struct InstantiateParams {
    flags: u64,
    upload_stream: Handle,
    error_node: Handle,
    result: u32,
}

/// `CUgraphExecUpdateResultInfo`.
#[repr(C)]
struct UpdateInfo(u32, [Handle; 2]);

calls! {
    with d;
    cuGraphCreate @ 10000 fn(out: Out<Handle>, flags: u32)
        => out.fill(|| valid(flags == 0).map(|()| d.create_graph()));
    cuGraphClone @ 10000 fn(out: Out<Handle>, graph: Handle) => out.fill(|| d.clone_graph(graph));
    cuGraphDestroy @ 10000 fn(graph: Handle) => d.destroy_graph(graph);

    cuGraphAddEmptyNode @ 10000 fn(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize)
        => out.fill(|| d.add_node(graph, after.list(count)?, Operation::Inert(EMPTY_NODE)));
    cuGraphAddKernelNode @ 10000, cuGraphAddKernelNode_v2 @ 12000
        fn(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize)
        => out.fill(|| d.add_node(graph, after.list(count)?, Operation::Inert(KERNEL_NODE)));
    cuGraphAddMemcpyNode @ 10000
        fn(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize)
        => out.fill(|| d.add_node(graph, after.list(count)?, Operation::Inert(MEMCPY_NODE)));
    cuGraphAddMemsetNode @ 10000
        fn(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize)
        => out.fill(|| d.add_node(graph, after.list(count)?, Operation::Inert(MEMSET_NODE)));
    cuGraphAddHostNode @ 10000 fn(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize)
        => out.fill(|| d.add_node(graph, after.list(count)?, Operation::Inert(HOST_NODE)));
    cuGraphAddChildGraphNode @ 10000
        fn(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, child: Handle)
        => out.fill(|| d.add_child(graph, after.list(count)?, child, false));
    cuGraphAddMemAllocNode @ 11040
        fn(
            out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize,
            params: Out<AllocParams>
        )
        => out.fill(|| {
            let mut alloc = params.get()?;
            let node = add_alloc_node(d, graph, after.list(count)?, &mut alloc)?;
            params.set(alloc).map(|()| node)
        });
    cuGraphAddMemFreeNode @ 11040
        fn(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, address: Address)
        => out.fill(|| d.add_node(graph, after.list(count)?, Operation::Free(address)));
    cuGraphAddNode @ 12020
        fn(out: Out<Handle>, graph: Handle, after: In<Handle>, count: usize, params: Out<u32>)
        => out.fill(|| add_any_node(d, graph, after.list(count)?, params));
    cuGraphAddNode_v2 @ 12030, cuGraphAddNode_v3 @ 13040
        fn(
            out: Out<Handle>, graph: Handle, after: In<Handle>, _edges: u64, count: usize,
            params: Out<u32>
        )
        => out.fill(|| add_any_node(d, graph, after.list(count)?, params));

    cuGraphGetNodes @ 10000 fn(graph: Handle, out: Out<Handle>, count: Out<usize>)
        => list_nodes(&d.graph(graph)?.nodes, out, count);
    cuGraphNodeGetDependencies @ 10000 fn(node: Handle, out: Out<Handle>, count: Out<usize>)
        => list_nodes(&d.node(node)?.dependencies, out, count);
    cuGraphNodeGetDependencies_v2 @ 12030
        fn(node: Handle, out: Out<Handle>, edges: Out<u64>, count: Out<usize>) => {
        list_nodes(&d.node(node)?.dependencies, out, count.cast())?;
        if edges.is_null() { Ok(()) } else { (0..count.get()?).try_for_each(|at| edges.set_at(at, 0)) }
    };
    cuGraphNodeGetType @ 10000 fn(node: Handle, out: Out<u32>)
        => out.set(d.node(node)?.operation.node_type());
    cuGraphChildGraphNodeGetGraph @ 10000 fn(node: Handle, out: Out<Handle>)
        => match d.node(node)?.operation {
            Operation::Child(child) => out.set(child),
            _ => Err(Status::INVALID_VALUE),
        };
    cuGraphMemAllocNodeGetParams @ 11040 fn(node: Handle, out: Out<AllocParams>)
        => match &d.node(node)?.operation {
            Operation::Alloc(planned) => out.set(AllocParams {
                pool: Properties::pinned(Location::device(planned.device)).into(),
                access: [0; 2],
                bytes: planned.bytes,
                address: planned.home.start,
            }),
            _ => Err(Status::INVALID_VALUE),
        };
    cuGraphMemFreeNodeGetParams @ 11040 fn(node: Handle, out: Out<Address>)
        => match d.node(node)?.operation {
            Operation::Free(address) => out.set(address),
            _ => Err(Status::INVALID_VALUE),
        };

    cuGraphInstantiate @ 10000, cuGraphInstantiate_v2 @ 11000
        fn(out: Out<Handle>, graph: Handle, _error_node: u64, _log: u64, _room: usize)
        => out.fill(|| d.instantiate(graph, 0));
    cuGraphInstantiateWithFlags @ 11040 fn(out: Out<Handle>, graph: Handle, flags: u64)
        => out.fill(|| {
            valid(flags & INSTANTIATE_UPLOAD == 0).and_then(|()| d.instantiate(graph, flags))
        });
    cuGraphInstantiateWithParams @ 12000, cuGraphInstantiateWithParams_ptsz @ 12000
        fn(out: Out<Handle>, graph: Handle, params: Out<InstantiateParams>) => out.fill(|| {
            let given = params.get()?;
            let exec = instantiate_and_upload(d, graph, &given);
            params.set(InstantiateParams { error_node: 0, result: exec.is_err().into(), ..given })?;
            exec
        });
    cuGraphExecGetFlags @ 12000 fn(exec: Handle, out: Out<u64>)
        => out.set(d.exec_flags(exec)? & !INSTANTIATE_UPLOAD);
    cuGraphExecUpdate @ 10020
        fn(exec: Handle, graph: Handle, error_node: Out<Handle>, out: Out<u32>) => {
        let result = d.update_exec(exec, graph)?;
        error_node.offer(0);
        out.offer(result);
        require(result == 0, Status::GRAPH_EXEC_UPDATE_FAILURE)
    };
    cuGraphExecUpdate_v2 @ 12000 fn(exec: Handle, graph: Handle, out: Out<UpdateInfo>) => {
        out.fill(|| Ok(UpdateInfo(d.update_exec(exec, graph)?, [0; 2])))?;
        require(out.get()?.0 == 0, Status::GRAPH_EXEC_UPDATE_FAILURE)
    };
    cuGraphUpload @ 11010, cuGraphUpload_ptsz @ 11010 fn(exec: Handle, stream: Handle)
        => d.upload(exec, stream);
    cuGraphLaunch @ 10000, cuGraphLaunch_ptsz @ 10000 fn(exec: Handle, stream: Handle)
        => d.launch_graph(exec, stream);
    cuGraphExecDestroy @ 10000 fn(exec: Handle) => d.destroy_exec(exec);

    cuDeviceGraphMemTrim @ 11040 fn(device: Ordinal) => d.trim_graph_memory(device);
    cuDeviceGetGraphMemAttribute @ 11040 fn(device: Ordinal, attribute: u32, out: Out<u64>)
        => out.set(d.graph_memory_attribute(device, attribute)?);
    cuDeviceSetGraphMemAttribute @ 11040 fn(device: Ordinal, attribute: u32, value: In<u64>)
        => d.set_graph_memory_attribute(device, attribute, value.get()?);
}

fn add_alloc_node(
    driver: &mut Driver,
    graph: Handle,
    after: Vec<Handle>,
    params: &mut AllocParams,
) -> Result<Handle> {
    let planned = driver.plan_allocation(params.pool.basic.location, params.bytes)?;
    params.address = planned.home.start;
    driver.add_node(graph, after, Operation::Alloc(planned))
}

fn add_any_node(
    driver: &mut Driver,
    graph: Handle,
    after: Vec<Handle>,
    params: Out<u32>,
) -> Result<Handle> {
    match params.get()? {
        ALLOC_NODE => {
            let mut whole: NodeParams<AllocParams> = params.cast().get()?;
            let node = add_alloc_node(driver, graph, after, &mut whole.1)?;
            params.cast().set(whole).map(|()| node)
        }
        FREE_NODE => {
            let NodeParams(_, address) = params.cast().get()?;
            driver.add_node(graph, after, Operation::Free(address))
        }
        CHILD_NODE => {
            let NodeParams(_, ChildParams { graph: child, moved }) = params.cast().get()?;
            driver.add_child(graph, after, child, moved != 0)
        }
        inert @ 0..=12 => driver.add_node(graph, after, Operation::Inert(inert)),
        _ => Err(Status::NOT_SUPPORTED),
    }
}

/// Gives the number of nodes if `out` is null, or else as many as there is room for.
fn list_nodes(nodes: &[Handle], out: Out<Handle>, count: Out<usize>) -> Result {
    if out.is_null() {
        return count.set(nodes.len());
    }
    let room = count.get()?;
    (0..room).try_for_each(|index| out.set_at(index, nodes.get(index).copied().unwrap_or(0)))?;
    count.set(room.min(nodes.len()))
}

fn instantiate_and_upload(
    driver: &mut Driver,
    graph: Handle,
    params: &InstantiateParams,
) -> Result<Handle> {
    let exec = driver.instantiate(graph, params.flags)?;
    if params.flags & INSTANTIATE_UPLOAD != 0
        && let Err(status) = driver.upload(exec, params.upload_stream)
    {
        return driver.destroy_exec(exec).and(Err(status));
    }
    Ok(exec)
}
