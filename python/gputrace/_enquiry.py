"""Says what keeps the blocks that the collector lists. The preloaded library calls `answer`.

That happens on a thread of the library's own, while the program's main thread waits.
"""

import json
import sys
import threading
import time
from os import getpid
from typing import Any

from gputrace import _cells, _survey
from gputrace._heap import undisturbed
from gputrace._holds import Hold, group
from gputrace._marks import mark_each
from gputrace._shim import write

# For the main thread to get to its pause.
_MOMENT = 0.02

# Before Python 3.13, the thread that first imports `threading` passes for the main one. If that was
# ours, the program must get to import the module afresh.
if threading.main_thread().ident == threading.get_ident() and threading.get_native_id() != getpid():
    del sys.modules["threading"]


def answer(text: str) -> None:
    question: dict[str, Any] = json.loads(text)
    if question["occasion"] == "request":
        time.sleep(_MOMENT)
    is_complete = False
    try:
        for file, lines in question["cells"].items():
            _cells.describe(file, lines)
        with undisturbed():
            holds, is_complete = _search(question)
        for hold in holds:
            fields = {"how": hold.how, "path": hold.path, "objects": hold.objects}
            mark_each("held", "addresses", hold.addresses, **fields)
    finally:
        write("searched", occasion=question["occasion"], is_complete=is_complete)


def _search(question: dict[str, Any]) -> tuple[list[Hold], bool]:
    """Nothing that it returns refers to an object of the program's."""
    tensors, others = dict(question["tensors"]), dict(question["others"])
    if not (tensors or others):
        return [], True
    survey = _survey.Survey(tensors, others)
    finds = survey.take(is_failing=question["is_failing"])
    holds = group(finds, tensors | others)
    if not survey.is_cut_short and (missing := (tensors | others).keys() - survey.found.keys()):
        holds.append(Hold("unreferenced", "", len(missing), missing))
    return holds, not survey.is_cut_short
