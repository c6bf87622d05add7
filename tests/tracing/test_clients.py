"""Real clients, unchanged. What each holds in the ledger is what the simulator's books say."""

import pytest

from harness import MIB, outside
from harness.lab import only

BINDINGS = """
    from cuda.bindings import driver as cuda
    def ok(returned):
        assert returned[0] == 0, returned
        return returned[-1]
    ok(cuda.cuInit(0)), ok(cuda.cuCtxSetCurrent(ok(cuda.cuDevicePrimaryCtxRetain(0))))
    def work():
        ok(cuda.cuMemAlloc(5 * MIB)), ok(cuda.cuMemFree(ok(cuda.cuMemAlloc(64 * MIB))))
        ok(cuda.cuMemAllocManaged(2 * MIB, 1)), ok(cuda.cuMemAllocPitch(1024, 1024, 4))
        ok(cuda.cuMemAllocAsync(3 * MIB, 0))
        ok(cuda.cuMemFreeAsync(ok(cuda.cuMemAllocAsync(40 * MIB, 0)), 0))
        properties = cuda.CUmemAllocationProp()
        properties.type = cuda.CUmemAllocationType.CU_MEM_ALLOCATION_TYPE_PINNED
        properties.location.type = cuda.CUmemLocationType.CU_MEM_LOCATION_TYPE_DEVICE
        ok(cuda.cuMemCreate(4 * MIB, properties, 0))
        node = cuda.CUDA_MEM_ALLOC_NODE_PARAMS()
        node.bytesize, node.poolProps.allocType = 6 * MIB, properties.type
        node.poolProps.location.type = properties.location.type
        ok(cuda.cuGraphAddMemAllocNode(graph := ok(cuda.cuGraphCreate(0)), None, 0, node))
        ok(cuda.cuGraphLaunch(ok(cuda.cuGraphInstantiate(graph, 0)), 0))
"""
CORE = """
    from cuda.core import Device
    def work():
        device = Device()
        device.set_current()
        stream = device.create_stream()
        device.allocate(9 * MIB, stream=stream).close()
        return device.allocate(7 * MIB, stream=stream)
"""
NUMBA = """
    from numba import cuda
    def work():
        cuda.device_array(2 * MIB, "u1")
        return cuda.device_array(7 * MIB, "u1")
"""
TINYGRAD = """
    from tinygrad import dtypes
    from tinygrad.device import Buffer
    def work():
        return Buffer("CUDA", 7 * MIB, dtypes.uint8).allocate()
"""
PER_THREAD = {"CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM": 1}
TWELVE = ["cuda-bindings==12.9.*"]


def slow(*values, name):
    return pytest.param(*values, id=name, marks=pytest.mark.slow)


@pytest.mark.parametrize(
    ("packages", "code", "env", "mebibytes"),
    [
        pytest.param([], BINDINGS, {}, 21, id="bindings-13"),
        pytest.param([], BINDINGS, PER_THREAD, 21, id="bindings-13-per-thread"),
        slow(TWELVE, BINDINGS, {}, 21, name="bindings-12"),
        slow(TWELVE, BINDINGS, PER_THREAD, 21, name="bindings-12-per-thread"),
        slow(["cuda-core"], CORE, {}, 7, name="cuda-core"),
        # Numba defers its free.
        slow(["numba-cuda"], NUMBA, {}, 9, name="numba-cuda"),
        slow(["tinygrad"], TINYGRAD, {}, 7, name="tinygrad"),
    ],
)
def test_a_python_client_is_traced_exactly(lab, packages, code, env, mebibytes):
    if packages:
        folder = outside.from_pypi(*packages)
        code = (
            f"\n    import site; sys.path.insert(0, '{folder}'); site.addsitedir('{folder}'){code}"
        )
    if code.endswith(NUMBA):
        lab.prepend("LD_LIBRARY_PATH", outside.cuda_file(13, "libcudart.so.13").parent)
    if code.endswith(TINYGRAD):
        env = {"CUDA_PATH": f"{lab.simulator}/libcuda.so", "CUDA_PTX": 1, "DEV": "CUDA:PTX"}
    run = lab.python(code + "    kept = work(); say(books=books()); os._exit(0)", env=env)
    booked, device = only(only(run.said.books.processes).cards), only(run.process().devices)
    assert device.held_bytes == booked.allocated_bytes == mebibytes * MIB
    assert (device.managed_bytes, device.cached_bytes) == (
        booked.managed_bytes,
        booked.cached_bytes,
    )
    assert all("work" in [frame.function for frame in site.stack] for site in run.process().sites)
    assert run.report.verdict == "clean"


@pytest.mark.slow
def test_cudarc_is_traced_with_its_native_site(lab):
    process = lab.preloaded(outside.cudarc_client()).succeeded().process()
    kept = process.sites[0]
    assert (process.held_bytes, kept.held_bytes, kept.bytes_at_peak) == (12 * MIB,) * 3
    assert (kept.site.function, kept.site.line) == ("cudarc_client::keep_weights", 8)
    assert "alloc_zeros::<f32>" in kept.site.source
    assert "cudarc::driver" in kept.stack[0].function
