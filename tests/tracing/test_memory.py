"""Each way to get or lose memory. Where its free memory can tell, the card is asked too."""

import signal
import sys

import pytest

from harness import MIB
from harness.lab import only

pytestmark = pytest.mark.driver


def held(run, pid=None):
    """Allocated and cached, in MiB."""
    device = only(run.process(pid).devices)
    return device.held_bytes / MIB, device.cached_bytes / MIB


def test_plain_pitched_and_managed_memory_have_their_exact_sizes(lab):
    run = lab.python("""
        alloc(5 * MIB + 1)
        free(alloc(64 * MIB))
        pitch = c_uint64()
        make("cuMemAllocPitch_v2", byref(pitch), 1000, 300, 4)
        make("cuMemAllocManaged", 3 * MIB, 1)
        free(make("cuMemAllocManaged", MIB, 1))
        uuid = create_string_buffer(16)
        call("cuDeviceGetUuid_v2", uuid, 0)
        say(pitch=pitch.value, uuid=uuid.raw.hex())
    """)
    device = only(run.process().devices)
    assert run.said.pitch == 1024
    assert device.held_bytes == 5 * MIB + 1 + 1024 * 300 + 3 * MIB
    assert (device.managed_bytes, device.peak_bytes) == (3 * MIB, 69 * MIB + 1)
    assert device.device.replace("-", "") == f"GPU{run.said.uuid}"


def test_pinned_host_memory_is_reported_apart(lab):
    process = lab.python("""
        import mmap
        start()
        make("cuMemAllocHost_v2", 2 * MIB)
        make("cuMemHostAlloc", 4 * MIB, 0)
        call("cuMemFreeHost", make("cuMemHostAlloc", 32 * MIB, 0))
        area = mmap.mmap(-1, 24 * MIB)
        base = ctypes.addressof(ctypes.c_char.from_buffer(area))
        call("cuMemHostRegister_v2", base, 8 * MIB, 0)
        call("cuMemHostRegister_v2", base + 8 * MIB, 16 * MIB, 0)
        call("cuMemHostUnregister", base + 8 * MIB)
        os._exit(0)
    """).process()
    assert (process.pinned_host_bytes, process.held_bytes) == (14 * MIB, 0)
    assert sum(site.held_bytes for site in process.pinned_host_sites) == 14 * MIB


BAD_CALLS = {
    "double-free": "'cuMemFree_v2', gone",
    "unknown-pointer": "'cuMemFree_v2', 0x1234500",
    "inner-pointer": "'cuMemFree_v2', kept + 256",
    "null-pointer": "'cuMemFree_v2', 0",
    "wrong-free": "'cuMemFreeHost', kept",
    "wrong-unmap": "'cuMemUnmap', kept, 4 * MIB",
    "no-bytes": "'cuMemAlloc_v2', byref(out), 0",
    "too-many-bytes": "'cuMemAlloc_v2', byref(out), 1 << 44",
    "first-version": "'cuMemAlloc', byref(out), MIB",
    "null-out": "'cuMemAlloc_v2', 0, MIB",
    "null-managed": "'cuMemAllocManaged', 0, MIB, 1",
    "null-pitch": "'cuMemAllocPitch_v2', 0, 0, 8, 8, 4",
    "null-create": "'cuMemCreate', 0, MIB, 0, 0",
    "null-array": "'cuArrayCreate_v2', 0, 0",
    "null-info": "'cuMemGetInfo_v2', 0, 0",
    "null-look-up": "'cuGetProcAddress_v2', b'cuMemAlloc', 0, 12000, 0, 0",
}


@pytest.mark.parametrize("name", BAD_CALLS)
def test_a_bad_call_reaches_the_driver_unchanged_and_leaves_the_ledger_right(lab, name):
    """A real driver crashes on some of these, and then it must crash alike."""
    script = lab.script(f"""
        kept, gone, out = alloc(4 * MIB), alloc(2 * MIB), c_uint64(7)
        free(gone)
        print(attempt({BAD_CALLS[name]}), out.value)
    """)
    untraced, traced = lab.untraced(sys.executable, script), lab.preloaded(sys.executable, script)
    assert (traced.status, traced.out) == (untraced.status, untraced.out)
    assert traced.out or traced.status == -signal.SIGSEGV
    assert held(traced) == (4, 0)


def test_what_the_program_was_told_of_free_memory_is_recorded(lab):
    run = lab.python("alloc(8 * MIB)\nsay(free=free_bytes())")
    query = only(run.process().memory_queries)
    assert query.free_bytes == run.said.free
    assert query.total_bytes == run.report.devices[0].total_bytes


@pytest.mark.parametrize("suffix", ["", "_ptsz"])
def test_a_pool_that_keeps_freed_memory_is_cached_not_held(lab, suffix):
    run = lab.python(f"""
        start()
        pool = make("cuDeviceGetDefaultMemPool", 0)
        call("cuMemPoolSetAttribute", pool, 4, byref(c_uint64(2**64 - 1)))
        make("cuMemAllocAsync{suffix}", 32 * MIB, 0)
        address = make("cuMemAllocFromPoolAsync{suffix}", 256 * MIB, pool, 0)
        call("cuMemFreeAsync{suffix}", address, 0)
        call("cuCtxSynchronize")
    """)
    assert held(run) == (32, 256)
    assert only(run.findings("cached")).bytes == 256 * MIB


@pytest.mark.parametrize(
    ("ending", "left"),
    [
        ("pass", 128),
        ("call('cuMemPoolTrimTo', pool, 0)", 0),
        ("call('cuMemPoolDestroy', pool)", 0),
        ("call('cuMemPoolSetAttribute', pool, 4, byref(c_uint64(0))); call('cuCtxSynchronize')", 0),
    ],
    ids=["kept", "trim", "destroy", "threshold"],
)
def test_a_pool_gives_its_reserve_back(lab, ending, left):
    run = lab.python(f"""
        start()
        pool = make("cuMemPoolCreate", words(1, 0, DEVICE, 0))
        call("cuMemPoolSetAttribute", pool, 4, byref(c_uint64(2**64 - 1)))
        call("cuMemFreeAsync", make("cuMemAllocFromPoolAsync", 128 * MIB, pool, 0), 0)
        call("cuCtxSynchronize")
        before = free_bytes()
        {ending}
        say(returned=(free_bytes() - before) // MIB)
    """)
    assert held(run) == (0, left)
    assert run.said.returned == 128 - left


def test_a_destroyed_pool_keeps_its_reserve_until_its_last_free(lab):
    run = lab.python("""
        start()
        before, pool = free_bytes(), make("cuMemPoolCreate", words(1, 0, DEVICE, 0))
        call("cuMemPoolSetAttribute", pool, 4, byref(c_uint64(2**64 - 1)))
        make("cuMemAllocFromPoolAsync", 32 * MIB, pool, 0)
        call("cuMemFreeAsync", make("cuMemAllocFromPoolAsync", 128 * MIB, pool, 0), 0)
        call("cuCtxSynchronize"), call("cuMemPoolDestroy", pool), call("cuCtxSynchronize")
        say(taken=round((before - free_bytes()) / (16 * MIB)) * 16)
    """)
    assert (held(run), run.said.taken) == ((32, 128), 160)


def test_a_plain_free_of_a_pools_pointer_lets_the_pool_shrink(lab):
    assert held(lab.python("start(); free(make('cuMemAllocAsync', MIB, 0))")) == (0, 0)


STEPS = {
    "release": "call('cuMemRelease', handle)",
    "unmap": "call('cuMemUnmap', address, 64 * MIB)",
    "retained": "call('cuMemRelease', retained)",
    "close": "os.close(descriptor)",
}


@pytest.mark.parametrize("left_out", [*STEPS, "none"])
def test_virtual_memory_lives_until_its_last_reference(lab, left_out):
    run = lab.python(f"""
        start()
        before = free_bytes()
        handle = create(64 * MIB, shareable=True)
        address = map_new(handle, 64 * MIB)
        retained = make("cuMemRetainAllocationHandle", address + MIB)
        descriptor = export(handle)
        {"; ".join(step for name, step in STEPS.items() if name != left_out)}
        say(taken=round((before - free_bytes()) / (16 * MIB)) * 16)
    """)
    assert held(run)[0] == run.said.taken == (0 if left_out == "none" else 64)


def test_one_unmap_covers_several_mappings(lab):
    run = lab.python("""
        start()
        base = make("cuMemAddressReserve", 6 * MIB, 0, 0, 0)
        for offset in range(0, 6 * MIB, 2 * MIB):
            call("cuMemMap", base + offset, 2 * MIB, 0, handle := create(2 * MIB), 0)
            call("cuMemRelease", handle)
        call("cuMemUnmap", base, 4 * MIB)
    """)
    assert held(run) == (2, 0)


def test_imported_virtual_memory_counts_once(lab):
    run = lab.python("""
        start()
        descriptor = export(create(64 * MIB, shareable=True))
        importer = Worker(pass_fds=[descriptor])
        importer.ask("start()")
        importer.ask(f"map_new(make('cuMemImportFromShareableHandle', {descriptor}, 1), 64 * MIB)")
        say(exporter=os.getpid(), importer=importer.pid)
        importer.kill()
    """)
    importer = run.process(run.said.importer)
    assert (importer.held_bytes, importer.imported_bytes) == (0, 64 * MIB)
    assert run.process(run.said.exporter).held_bytes == run.report.devices[0].peak_bytes == 64 * MIB


def test_ipc_memory_counts_once_and_its_opens_are_counted(lab):
    run = lab.python("""
        handle = ipc_export(alloc(32 * MIB))
        importer = Worker()
        importer.ask("start()")
        address = importer.ask(f"ipc_open({handle})")
        assert importer.ask(f"ipc_open({handle})") == address
        importer.ask(f"call('cuIpcCloseMemHandle', {address})")
        say(importer=importer.pid)
        importer.kill()
    """)
    importer = run.process(run.said.importer)
    assert (importer.held_bytes, importer.imported_bytes) == (0, 32 * MIB)
    assert run.report.devices[0].peak_bytes == 32 * MIB


def test_arrays_count_their_elements(lab):
    run = lab.python("""
        start()
        make("cuArrayCreate_v2", words(1024, 0, 512, 0, 0x20, 4))
        make("cuArray3DCreate_v2", array_shape(128, 128, 64, element=0x01))
        make("cuMipmappedArrayCreate", array_shape(1024, 1024), 2)
        call("cuArrayDestroy", make("cuArray3DCreate_v2", array_shape(2048, 2048)))
    """)
    assert held(run) == (8 + 1 + 4 + 1, 0)


@pytest.mark.parametrize(
    ("then", "expected"),
    [
        ("pass", (0, 0)),
        ("launch()", (64, 0)),
        ("launch(); free(address)", (0, 64)),
        ("launch(); launch(capture(stream, lambda: free_later(address))[0])", (0, 64)),
        ("launch(); free(address); call('cuDeviceGraphMemTrim', 0)", (0, 0)),
    ],
    ids=["captured", "launched", "freed", "freed-by-a-graph", "trimmed"],
)
def test_a_captured_allocation_takes_memory_when_its_graph_runs(lab, then, expected):
    run = lab.python(f"""
        start()
        stream = make("cuStreamCreate", 1)
        graph, address = capture(stream, lambda: make("cuMemAllocAsync", 64 * MIB, stream))
        def launch(graph=graph):
            call("cuGraphLaunch", graph, stream)
            call("cuStreamSynchronize", stream)
        def free_later(address):
            call("cuMemFreeAsync", address, stream)
        {then}
    """)
    assert held(run) == expected
    assert all("<lambda>" in [f.function for f in site.stack] for site in run.process().sites)


@pytest.mark.parametrize(
    "caller", ["work()", "ThreadPoolExecutor().submit(work).result()"], ids=["own", "other"]
)
def test_no_hook_breaks_a_capture_on_its_own_thread_or_another(lab, caller):
    run = lab.python(f"""
        from concurrent.futures import ThreadPoolExecutor
        start()
        stream, other = make("cuStreamCreate", 1), make("cuStreamCreate", 1)
        make("cuMemAllocAsync", 32 * MIB, other)
        call("cuStreamBeginCapture_v2", other, 0), make("cuMemAllocAsync", MIB, other)
        call("cuStreamEndCapture", other, byref(earlier := c_uint64()))
        def work():
            start()
            call("cuMemFreeAsync", make("cuMemAllocAsync", MIB, stream), stream)
            call("cuMemRelease", create(2 * MIB))
            make("cuGraphInstantiateWithFlags", earlier.value, 0)
            assert attempt("cuMemCreate", byref(c_uint64()), 1 << 40, words(1, 0, 1), 0) == 2
            free_bytes()
            call("cuThreadExchangeStreamCaptureMode", byref(mode := c_int()))
            assert mode.value == 0
        capture(stream, lambda: {caller})
    """)
    assert held(run) == (32, 0)


@pytest.mark.parametrize(
    ("begin", "end"),
    [
        ("context = make('cuCtxCreate_v2', 0, 0)", "call('cuCtxDestroy_v2', context)"),
        ("start()", "call('cuDevicePrimaryCtxRelease_v2', 0)"),
        ("start(); start()", "call('cuDevicePrimaryCtxReset_v2', 0)"),
    ],
    ids=["destroy", "release", "reset"],
)
def test_a_contexts_end_frees_all_but_virtual_and_stream_ordered_memory(lab, begin, end):
    run = lab.python(f"""
        call("cuInit", 0)
        {begin}
        alloc(256 * MIB), make("cuMemAllocManaged", MIB, 1), make("cuMemAllocHost_v2", MIB)
        make("cuArray3DCreate_v2", array_shape(512, 512))
        create(2 * MIB), make("cuMemAllocAsync", 32 * MIB, 0)
        call("cuCtxSynchronize")
        {end}
    """)
    process = run.process()
    assert (held(run)[0], process.pinned_host_bytes, process.devices[0].contexts) == (34, 0, 0)
    assert sum(site.freed_with_context_bytes for site in process.sites) == 258 * MIB


def test_a_release_that_is_not_the_last_frees_nothing(lab):
    run = lab.python("start(); start(); alloc(MIB); call('cuDevicePrimaryCtxRelease_v2', 0)")
    assert held(run) == (1, 0)


def test_contexts_and_code_have_an_owner_with_a_stack(lab):
    run = lab.python("""
        def touch_gpu():
            start()
        def load_kernels():
            ptx = b".version 7.0\\n.target sm_75\\n.address_size 64\\n.visible .entry k() { ret; }"
            make("cuModuleLoadData", ptx)
        touch_gpu(), start(), load_kernels()
    """)
    causes = {made.cause: [f.function for f in made.stack] for made in run.process().overheads}
    assert sorted(causes) == ["code", "context"]
    assert "touch_gpu" in causes["context"]
    assert "load_kernels" in causes["code"]
    assert only(run.findings("one-time")).pid == run.process().pid
