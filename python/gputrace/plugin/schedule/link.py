"""The link to the scheduler: a child process that reads events and writes orders, a line each."""

import contextlib
import json
import subprocess
import threading
from collections.abc import Callable
from typing import Any

from gputrace._binary import GputraceError, binary

Order = dict[str, Any]


def encode(value: object) -> str:
    """An unpaired surrogate, as in an id made from a file's name, is not valid in JSON."""
    return json.dumps(value, ensure_ascii=False).encode(errors="replace").decode()


class Link:
    """Raises `GputraceError` if the scheduler does not start."""

    def __init__(self, *arguments: str) -> None:
        command, pipe = [binary(), "internal", "schedule", *arguments], subprocess.PIPE
        # In a session of its own, so that Ctrl-C leaves it to pytest to end the run.
        self._process = subprocess.Popen(
            command, stdin=pipe, stdout=pipe, stderr=pipe, start_new_session=True
        )
        assert self._process.stdin is not None
        assert self._process.stdout is not None
        self._events, self._orders = self._process.stdin, self._process.stdout
        self._reader: threading.Thread | None = None
        if not (line := self._orders.readline()):
            raise GputraceError(self._last_words())
        self.greeting: dict[str, Any] = json.loads(line)

    def listen(self, deliver: Callable[[Order], None]) -> None:
        """`deliver` is called in another thread. The last order is `stop`."""

        def read() -> None:
            for line in self._orders:
                deliver(json.loads(line))
            deliver({"order": "stop", "cause": self._last_words()})

        self._reader = threading.Thread(target=read, name="gputrace-schedule", daemon=True)
        self._reader.start()

    def tell(self, event: str, **fields: object) -> None:
        # If the scheduler has ended, `stop` is on its way.
        with contextlib.suppress(OSError):
            self._events.write(encode({"event": event, **fields}).encode() + b"\n")
            self._events.flush()

    def _last_words(self) -> str:
        assert self._process.stderr is not None
        words = self._process.stderr.read().decode(errors="replace").strip()
        status = self._process.wait()
        return words.removeprefix("gputrace: ") or f"it ended with status {status}"

    def close(self) -> None:
        self._process.kill()
        if self._reader is not None:
            self._reader.join()
        with contextlib.suppress(OSError), self._process:
            pass
