"""The driver through ctypes, for the programs that tests trace. Run by itself, it is a worker."""

import ast
import ctypes
import json
import os
import subprocess
import sys
import time
from ctypes import byref, c_int, c_uint32, c_uint64, create_string_buffer

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
DEVICE, HOST_NUMA = 1, 3
FILE_DESCRIPTOR = 1
OUT_OF_MEMORY = 2

driver = ctypes.CDLL("libcuda.so.1")


class IpcHandle(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_ubyte * 64),)


def attempt(name, *arguments):
    wide = [c_uint64(value) if isinstance(value, int) else value for value in arguments]
    return getattr(driver, name)(*wide)


def call(name, *arguments):
    if result := attempt(name, *arguments):
        raise RuntimeError(f"{name} returned {result}")


def make(name, *arguments):
    """Calls a function whose first parameter is its output."""
    out = c_uint64()
    call(name, byref(out), *arguments)
    return out.value


def start(device=0):
    call("cuInit", 0)
    context = make("cuDevicePrimaryCtxRetain", device)
    call("cuCtxSetCurrent", context)
    return context


def alloc(size):
    call("cuInit", 0)
    if not make("cuCtxGetCurrent"):
        start()
    return make("cuMemAlloc_v2", size)


def free(address):
    call("cuMemFree_v2", address)


def free_bytes():
    return make("cuMemGetInfo_v2", byref(c_uint64()))


def words(*values, length=32):
    """A structure of 32-bit fields, with zeros after them."""
    return (c_uint32 * length)(*values)


def create(size, device=0, shareable=False):
    return make("cuMemCreate", size, words(1, shareable, DEVICE, device), 0)


def map_new(handle, size):
    address = make("cuMemAddressReserve", size, 0, 0, 0)
    call("cuMemMap", address, size, 0, handle, 0)
    return address


def export(handle):
    descriptor = c_int()
    call("cuMemExportToShareableHandle", byref(descriptor), handle, FILE_DESCRIPTOR, 0)
    return descriptor.value


def ipc_export(address):
    handle = create_string_buffer(64)
    call("cuIpcGetMemHandle", handle, address)
    return handle.raw


def ipc_open(handle):
    return make("cuIpcOpenMemHandle_v2", IpcHandle.from_buffer_copy(handle), 1)


def array_shape(width, height=0, depth=0, element=0x20, channels=1, flags=0):
    return words(width, 0, height, 0, depth, 0, element, channels, flags)


def capture(stream, work):
    """An executable graph of `work`, and what `work` returned."""
    call("cuStreamBeginCapture_v2", stream, 0)
    returned = work()
    graph = c_uint64()
    call("cuStreamEndCapture", stream, byref(graph))
    return make("cuGraphInstantiateWithFlags", graph.value, 0), returned


def unhooked():
    """The address of the driver's function at the offset in SYMBOL, found without a look-up."""
    with open("/proc/self/maps") as maps:
        base = next(line for line in maps if "libcuda" in line).split("-")[0]
    return int(base, 16) + int(os.environ["SYMBOL"], 16)


def books():
    """The simulator's own."""
    text = create_string_buffer(1 << 20)
    driver.gputrace_sim_books(text, c_uint64(len(text)))
    return json.loads(text.value)


def say(**values):
    """Hands values to the test."""
    print(f"\nsaid {json.dumps(values)}", flush=True)


class Worker:
    """A child that evaluates expressions, and ends `linger` seconds after its input does."""

    running = []  # noqa: RUF012

    def __init__(self, linger=0.0, visible=None, **options):
        command = [sys.executable, __file__, str(linger)]
        if visible is not None:
            options["env"] = os.environ | {"CUDA_VISIBLE_DEVICES": str(visible)}
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.process = subprocess.Popen(command, text=True, **pipes, **options)
        self.running.append(self)
        self.pid = self.ask("os.getpid()")

    def tell(self, expression):
        print(expression, file=self.process.stdin, flush=True)

    def ask(self, expression):
        self.tell(expression)
        return ast.literal_eval(self.process.stdout.readline())

    def let_go(self):
        self.process.stdin.close()

    def stop(self):
        self.let_go()
        self.process.wait()

    def kill(self):
        self.process.kill()
        self.process.wait()


if __name__ == "__main__":
    for line in sys.stdin:
        print(repr(eval(line)), flush=True)
    time.sleep(float(sys.argv[1]))
    os._exit(0)
