"""A vLLM server that several tests share, started by a fixture and by `setUpClass`."""

import json
import os
import socket
import subprocess
import sys
import time
import unittest
import urllib.request

import pytest

DIRECT = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Server:
    def __init__(self):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        command = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", os.environ["MODEL"]]
        command += ["--host=127.0.0.1", f"--port={self.port}", "--served-model-name=small"]
        command += ["--enforce-eager", "--max-model-len=1024", "--device-memory-utilization=0.45"]
        self.process = subprocess.Popen(command)
        while self.process.poll() is None:
            try:
                return DIRECT.open(f"http://127.0.0.1:{self.port}/health").close()
            except OSError:
                time.sleep(0.5)
        raise RuntimeError("the server did not start")

    def complete(self, words):
        """Gives the number of new tokens."""
        body = {"model": "small", "prompt": "hello " * words, "max_tokens": 3}
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}/v1/completions",
            json.dumps(body).encode(),
            {"Content-Type": "application/json"},
        )
        return json.load(DIRECT.open(request))["usage"]["completion_tokens"]

    def stop(self):
        self.process.terminate()
        self.process.wait()


@pytest.fixture(scope="class")
def server():
    server = Server()
    yield server
    server.stop()


class TestFixture:
    @pytest.mark.parametrize("words", [1, 100, 900])
    def test_completes(self, server, words):
        assert server.complete(words) == 3


class TestSetUpClass(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        cls.server = Server()

    @classmethod
    def tearDownClass(cls):
        cls.server.stop()

    def test_short(self):
        assert self.server.complete(1) == 3

    def test_long(self):
        assert self.server.complete(900) == 3
