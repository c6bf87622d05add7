"""The link to the run's collector. If the collector is gone, every answer is `None`."""

import contextlib
import struct
from collections.abc import Mapping
from json import dumps, loads
from os import geteuid, getpid
from pathlib import Path
from socket import AF_UNIX, SO_PEERCRED, SOL_SOCKET, SocketType
from typing import Any, NamedTuple

from gputrace import _binary, _shim
from gputrace._marks import mark
from gputrace._sweep import collect_garbage

# The collector's own limits come first; this one is for a collector that has been stopped.
_PATIENCE = 15.0


def source_arguments(root: Path, flags: Mapping[str, str]) -> list[str]:
    return [f"--root={root}", *(f"--set={key}={value}" for key, value in flags.items())]


class Conclusion(NamedTuple):
    summary: str
    fails: bool
    # Why records are missing. A gate that lacks any cannot vouch for its tests.
    losses: list[str]


class Collector:
    """Raises `GputraceError` for bad settings."""

    current: "Collector | None" = None

    def __init__(self, root: Path, flags: Mapping[str, str]) -> None:
        sources = source_arguments(root, flags)
        joined = _binary.call("internal", "join", _shim.DIRECTORY, str(getpid()), *sources)
        self.settings: str = joined["settings"]
        self.is_recording: bool = joined["is_recording"]
        self.fail: bool = joined["fail"]
        # Each test is judged as it ends, whether or not a leak then fails it.
        self.is_gated: bool = self.fail or joined["warn"]
        self.table: bool = joined["table"]
        self.reap: bool = joined["reap"]
        self.trouble: str | None = joined["trouble"]
        self.wait: float = joined["wait"]
        self._socket: str | None = joined["socket"]
        self._had_link, self._has_lost_link = self._socket is not None, False
        Collector.current = self

    @classmethod
    def shared(cls) -> "Collector":
        """The plugin's link, or else one of the caller's own."""
        if cls.current is not None:
            return cls.current
        collector = cls(Path.cwd(), {})
        mark("session", settings=collector.settings, gated=False, isolated=False)
        return collector

    def ask(self, question: str, **fields: object) -> dict[str, Any] | None:
        if self._socket is None:
            return None
        try:
            answer = self._exchange(dumps({"ask": question, "pid": getpid(), **fields}))
        except TimeoutError:
            self._socket, self.trouble = None, "it stopped answering"
        except (OSError, ValueError) as cause:
            self.trouble = f"it could not be reached ({cause})"
        else:
            return None if answer.get("unknown") else answer
        return None

    def holding(self) -> dict[str, Any]:
        """The open scope's `blocks` in this process, and the `pids` of its GPU processes."""
        return self.ask("holding") or {"blocks": [], "pids": []}

    def reap_abandoned(self) -> tuple[str, bool]:
        """Ends what the last test abandoned. Gives what happened, and whether all of it is gone."""
        targets = (self.ask("abandoned") or {}).get("targets")
        if not targets:
            return "", False
        try:
            answer = _binary.call("internal", "reap", given=dumps(targets))
        except _binary.GputraceError as cause:
            return f"nothing was reaped: {cause}", False
        return answer["text"].rstrip(), not answer["has_failed"]

    def _exchange(self, request: str) -> dict[str, Any]:
        # No descriptor stays open for a test to close or a child to inherit. `SocketType` is the
        # type beneath `socket.socket`, which suites replace to forbid the network.
        with contextlib.closing(SocketType(AF_UNIX)) as link:
            link.settimeout(self.wait + _PATIENCE)
            link.connect(f"\0{self._socket}")
            if struct.unpack("3i", link.getsockopt(SOL_SOCKET, SO_PEERCRED, 12))[1] != geteuid():
                raise PermissionError("another user's process has its socket")
            link.sendall(request.encode() + b"\n")
            received = bytearray()
            while not received.endswith(b"\n") and (chunk := link.recv(65536)):
                received += chunk
        answer: dict[str, Any] = loads(received)
        return answer

    def end_session(self, *, settle: bool = True) -> None:
        """Waits for what may still be released in time, and lets the collector go."""
        if settle:
            mark("judge")
            if _shim.has_driver() and not self.is_gated:
                # What this frees was garbage, and no test's leak.
                collect_garbage()
            self.ask("settle")
        mark("session_end")
        self._has_lost_link = self.ask("leave") is None and self._had_link
        Collector.current = None

    def conclude(self) -> Conclusion:
        """Writes the page."""
        try:
            lost = ["--lost-collector"] if self._has_lost_link else []
            answer = _binary.call("internal", "conclude", _shim.DIRECTORY, str(getpid()), *lost)
        except _binary.GputraceError as cause:
            return Conclusion(f"gputrace: no report: {cause}\n", False, ["The run has no report."])
        if not (self._had_link or answer["losses"]):
            answer["losses"] = [f"The run's collector did not start: {self.trouble}."]
        return Conclusion(**answer)

    def losses(self) -> list[str]:
        """Why records of this process or its descendants are missing. It reads the whole run."""
        answer = _binary.call("internal", "losses", _shim.DIRECTORY, str(getpid()))
        return list(answer["losses"])
