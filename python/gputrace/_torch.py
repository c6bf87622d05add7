"""What a tensor refers to that the garbage collector does not show. It never imports PyTorch."""

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

_SPARSE_PARTS = {
    "torch.sparse_coo": ("_values", "_indices"),
    "torch.sparse_csr": ("values", "crow_indices", "col_indices"),
    "torch.sparse_csc": ("values", "ccol_indices", "row_indices"),
}


def _is_a(found: object, name: str) -> bool:
    kind = getattr(sys.modules.get("torch"), name, None)
    return isinstance(kind, type) and issubclass(type(found), kind)


def is_tensor(found: object) -> bool:
    return _is_a(found, "Tensor")


def is_node(found: object) -> bool:
    """Whether it is a step of an autograd graph."""
    return any("next_functions" in vars(base) for base in type(found).__mro__[:4])


@contextlib.contextmanager
def _plainly() -> Iterator[None]:
    """Past a tensor subclass's own code. One with no storage raises, and so may an old release."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), contextlib.suppress(RuntimeError, AttributeError):
        yield


def parts_of(found: Any) -> list[object]:
    parts: list[object] = []
    if is_tensor(found):
        with _plainly():
            parts.append(found.grad if found.is_leaf else found.grad_fn)
            names = _SPARSE_PARTS.get(str(found.layout), ())
            parts.extend(getattr(found.detach(), name)() for name in names)
    elif "torch" in sys.modules and is_node(found):
        with _plainly():
            parts.extend(node for node, _ in found.next_functions)
            parts.append(getattr(found, "variable", None))
        # As they were packed: unpacking would run hooks, such as a checkpoint's recomputation.
        for name in [name for name in dir(type(found)) if name.startswith("_raw_saved_")]:
            with _plainly():
                saved = getattr(found, name)
                parts.extend(one.data for one in (saved if type(saved) is tuple else [saved]))
    return parts


def address_of(found: Any) -> int | None:
    if is_tensor(found) or _is_a(found, "UntypedStorage"):
        with _plainly():
            return int((found.untyped_storage() if is_tensor(found) else found).data_ptr())
    return None


def describe(tensor: Any) -> str:
    with _plainly():
        is_part = tensor.nbytes < tensor.untyped_storage().nbytes()
        text = f"{str(tensor.dtype).removeprefix('torch.')}{list(tensor.shape)}"
        return f"{text} view of a larger" if is_part else text
    return "special"
