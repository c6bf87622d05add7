"""The stand-ins for the runtime and the math libraries, as programs reach them."""

import sys

import pytest

from harness import MIB, outside
from harness.lab import only


def on_runtime(lab, code, major=13):
    """Runs the code with `cudart`, the real libcudart as ctypes opens it."""
    head = f"""
        cudart = ctypes.CDLL("{outside.cuda_file(major, f"libcudart.so.{major}")}")
        def ok(name, *arguments):
            wide = [c_uint64(value) if isinstance(value, int) else value for value in arguments]
            assert (status := getattr(cudart, name)(*wide)) == 0, (name, status)
        def new(name, *arguments):
            ok(name, byref(out := c_uint64()), *arguments)
            return out.value"""
    script = lab.script(head + code)
    return lab.run(sys.executable, script, flags=["--simulate=1GiB"]).succeeded()


@pytest.mark.parametrize("major", [12, 13])
def test_calls_taken_from_libcudarts_own_handle_are_simulated_and_traced(lab, major):
    code = """
        new("cudaMalloc", 3 * MIB)
        cudart.cudaGetErrorName.restype = ctypes.c_char_p
        say(name=cudart.cudaGetErrorName(2).decode(), has_blas=hasattr(cudart, "cublasCreate_v2"))
        os._exit(0)
    """
    run = on_runtime(lab, code, major)
    assert run.process().held_bytes == 3 * MIB
    assert run.said == {"name": "cudaErrorMemoryAllocation", "has_blas": False}


def test_a_wrapper_keeps_its_own_function_and_finds_ours_next(lab):
    source = lab.write(
        "wrapper.c",
        """
        #define _GNU_SOURCE
        #include <dlfcn.h>
        int cudaMalloc(void **out, unsigned long bytes) {
            int (*next)(void **, unsigned long) = dlsym(RTLD_NEXT, "cudaMalloc");
            return next(out, 2 * bytes);
        }
        """,
    )
    wrapper = lab.compile(source, "-shared", "-ldl")
    lab.prepend("LD_PRELOAD", wrapper)
    code = f"""
        cudart = ctypes.CDLL("{wrapper}")
        new("cudaMalloc", 3 * MIB), os._exit(0)
    """
    assert only(on_runtime(lab, code).process().devices).held_bytes == 6 * MIB


def test_a_graph_is_updated_only_from_one_of_its_shape(lab):
    code = """
        stream, memory = new("cudaStreamCreate"), new("cudaMalloc", MIB)
        def capture(fills):
            ok("cudaStreamBeginCapture", stream, 0)
            for _ in range(fills): ok("cudaMemsetAsync", memory, 0, MIB, stream)
            ok("cudaStreamEndCapture", stream, byref(graph := c_uint64()))
            return graph
        ready, info = c_uint64(new("cudaGraphInstantiate", capture(2), 0)), words(9)
        update = cudart.cudaGraphExecUpdate
        say(updates=[(update(ready, capture(fills), info), info[0]) for fills in (2, 3)])
    """
    assert on_runtime(lab, code).said.updates == [[0, 0], [910, 2]]


def test_an_external_event_is_a_node_of_its_graph_and_other_streams_can_wait_for_it(lab):
    code = """
        stream, other = new("cudaStreamCreate"), new("cudaStreamCreate")
        before, inner, outer = (new("cudaEventCreate") for _ in range(3))
        ok("cudaEventRecord", before, other)
        ok("cudaStreamBeginCapture", stream, 0)
        ok("cudaStreamWaitEvent", stream, before, 1)
        ok("cudaEventRecordWithFlags", inner, stream, 0)
        ok("cudaEventRecordWithFlags", outer, stream, 1)
        ok("cudaStreamEndCapture", stream, byref(graph := c_uint64()))
        call("cuGraphGetNodes", graph, nodes := (c_uint64 * 4)(), byref(count := c_uint64(4)))
        types = [words() for _ in range(count.value)]
        for node, out in zip(nodes, types): call("cuGraphNodeGetType", node, out)
        say(types=sorted(out[0] for out in types))
        say(waits=[attempt("cuStreamWaitEvent", other, event, 0) for event in (outer, inner)])
        say(uncaptured=attempt("cuEventRecordWithFlags", outer, stream, 1))
    """
    assert on_runtime(lab, code).said == {"types": [6, 7], "waits": [0, 1], "uncaptured": 1}


def test_a_rectangle_is_copied_between_two_pitches(lab):
    code = """
        memory, back = new("cudaMalloc", MIB), create_string_buffer(b"." * 8)
        ok("cudaMemcpy2D", memory, 512, b"abcdef", 3, 3, 2, 4)
        ok("cudaMemcpy2DAsync", back, 4, memory + 1, 512, 2, 2, 4, 0)
        say(back=back.value.decode())
    """
    assert on_runtime(lab, code).said.back == "bc..ef.."


def test_occupancy_follows_the_threads_and_the_cluster(lab):
    code = """
        cluster = words(4, 0, 2, 2, 1)
        launch = (c_uint64 * 7)(0, 0, 0, 0, 0, ctypes.addressof(cluster), 1)
        say(blocks=new("cudaOccupancyMaxActiveBlocksPerMultiprocessor", 0, 256, 0))
        say(clusters=new("cudaOccupancyMaxActiveClusters", 0, launch))
    """
    assert on_runtime(lab, code).said == {"blocks": 2048 // 256, "clusters": 132 // 4}
