"""What a tensor refers to that the garbage collector does not show. It never imports PyTorch.

Each question goes to PyTorch's native base class, so that no subclass's own code answers it.
"""

import contextlib
from collections.abc import Iterator
from types import GetSetDescriptorType
from typing import Any

from gputrace._objects import global_of, members_of

_SPARSE_PARTS = {
    "torch.sparse_coo": ("_values", "_indices"),
    "torch.sparse_csr": ("values", "crow_indices", "col_indices"),
    "torch.sparse_csc": ("values", "ccol_indices", "row_indices"),
    "torch.sparse_bsr": ("values", "crow_indices", "col_indices"),
    "torch.sparse_bsc": ("values", "ccol_indices", "row_indices"),
}
# What a tensor with no storage raises, or a release of PyTorch that lacks a field.
_UNANSWERED = (RuntimeError, AttributeError, TypeError, ValueError)


def _native(name: str) -> Any:
    return global_of("torch._C", name)


def _derives_from(kind: type, name: str) -> bool:
    base = _native(name)
    return base is not None and issubclass(kind, base)


def is_tensor(kind: type) -> bool:
    return _derives_from(kind, "TensorBase")


def is_storage(kind: type) -> bool:
    return _derives_from(kind, "StorageBase")


def node_fields(kind: type) -> dict[str, GetSetDescriptorType]:
    """The fields by which a step of an autograd graph holds others. Empty for any other class."""
    fields = {
        name: member
        for name, member in members_of(kind)
        if type(member) is GetSetDescriptorType
        and (name in ("next_functions", "variable") or name.startswith("_raw_saved_"))
    }
    return fields if "next_functions" in fields else {}


@contextlib.contextmanager
def without_overrides() -> Iterator[None]:
    """Turns off `__torch_function__` and `__torch_dispatch__` in this thread, modes included."""
    with contextlib.ExitStack() as stack:
        for guard in filter(None, map(_native, ["DisableTorchFunction", "_DisableTorchDispatch"])):
            stack.enter_context(guard())
        yield


def _field(tensor: object, name: str) -> Any:
    return vars(_native("TensorBase"))[name].__get__(tensor)


def _is_plain(tensor: object) -> bool:
    """A subclass with `__torch_dispatch__` may compute even its layout and shape in Python."""
    return not _native("_dispatch_keys")(tensor).has(_native("DispatchKey").Python)


def gradient_of(tensor: object) -> object:
    has_one = _field(tensor, "is_leaf") or _field(tensor, "retains_grad")
    return _field(tensor, "grad") if has_one else None


def parts_of_tensor(tensor: object) -> list[object]:
    parts: list[object] = []
    with contextlib.suppress(*_UNANSWERED):
        parts += gradient_of(tensor), _field(tensor, "grad_fn")
        if _is_plain(tensor) and (names := _SPARSE_PARTS.get(str(_field(tensor, "layout")))):
            detached = _field(tensor, "detach")()
            parts += (_field(detached, name)() for name in names)
    return parts


def parts_of_node(node: object, fields: dict[str, GetSetDescriptorType]) -> list[object]:
    parts: list[object] = []
    for name, field in fields.items():
        with contextlib.suppress(*_UNANSWERED):
            value = field.__get__(node)
            if name == "next_functions":
                parts += (following for following, _ in value)
            elif name == "variable":
                parts.append(value)
            else:
                # As they were packed: unpacking would run hooks, such as a recomputation.
                parts += (saved.data for saved in (value if type(value) is tuple else [value]))
    return parts


def address_of(found: object) -> int:
    """Where the storage of a tensor, or a storage itself, begins. It is 0 if there is none."""
    with contextlib.suppress(*_UNANSWERED):
        if is_tensor(type(found)):
            # `data_ptr` gives a pointer for writing, so it would copy a copy-on-write tensor.
            return int(_native("_data_address")(found))
        return int(_native("StorageBase").data_ptr(found))
    return 0


def storage_bytes(found: object) -> int:
    with contextlib.suppress(*_UNANSWERED):
        storage = _field(found, "untyped_storage")() if is_tensor(type(found)) else found
        return int(_native("StorageBase").nbytes(storage))
    return 0


def describe(tensor: object) -> str:
    with contextlib.suppress(*_UNANSWERED):
        if _is_plain(tensor):
            kind = str(_field(tensor, "dtype")).removeprefix("torch.")
            text = f"{kind}{list(_field(tensor, 'shape'))}"
            is_part = _field(tensor, "nbytes") < storage_bytes(tensor)
            return f"{text} view of a larger" if is_part else text
    return "special"


def collect_sent_tensors() -> None:
    """Frees the tensors that were sent to another process, and that both sides have dropped.

    PyTorch keeps those until `torch.cuda.ipc_collect()`, which it also calls by itself when it runs
    short. That function would start CUDA first. The native one beneath it does not, and in the
    child of a fork, where CUDA must not be used, `is_initialized` is false.
    """
    is_initialized, collect = (
        global_of("torch.cuda", "is_initialized"),
        _native("_cuda_ipc_collect"),
    )
    if collect is not None and is_initialized is not None and is_initialized():
        collect()
