"""The context that stayed full, with real llama.cpp on the CPU."""

import sys

import pytest

from harness import PROGRAMS, outside
from harness.lab import only, short


@pytest.fixture
def model(lab):
    env = {"PYTHONPATH": outside.from_pypi("gguf")}
    lab.untraced(sys.executable, PROGRAMS / "tiny_model.py", "tiny.gguf", env=env).succeeded()
    return lab.path / "tiny.gguf"


@pytest.mark.slow
def test_a_context_that_stays_full_is_one_finding_in_plain_words(lab, model):
    lab.write(
        "test_chat.py",
        f"""
        import pytest
        from llama_cpp import Llama
        @pytest.fixture(scope="module")
        def llm():
            return Llama("{model}", n_ctx=1024, n_batch=512, n_threads=1, n_threads_batch=1)
        def test_short(llm): llm.eval([5] * 100)
        def test_long(llm): llm.eval([5] * 1312)
        @pytest.mark.parametrize("round", range(3))
        def test_victim(llm, round): llm.eval([5] * 512)
        def test_resets(llm): llm.reset(), llm.eval([5] * 512)
    """,
    )
    command = [outside.llama() / "bin" / "python", "-m", "pytest", "-q", "-rf"]
    run = lab.preloaded(*command)
    assert run.outcomes() == lab.untraced(*command).outcomes()
    assert len(run.outcomes()) == 4
    full = only(run.report.findings)
    assert (full.kind, full.fails, short(full.test), full.site.function) == (
        "pool-full",
        False,
        "test_long",
        "test_long",
    )
    assert full.message.endswith("it holds 612 of 1024 tokens, and a batch of 512 did not fit.")
    assert (full.full_pool.failed_calls, len(full.full_pool.failed_tests)) == (4, 4)
    check = lab.gputrace("check", run.directory).succeeded()
    for part in [
        "POOL-FULL",
        "filled by test_chat.py::test_long",
        "4 calls failed after the cache had filled",
        "reset()",
    ]:
        assert part in check.out


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batches", "results", "found"),
    [
        ([512, 400, 512, 256, 128, 64], "001110", []),
        ([512, 512, 512, 0, 512], "0010", []),
        ([512, 512, 512, 512, 1], "00111", [(1024, 512, 3)]),
    ],
    ids=["halved", "cleared", "stuck"],
)
def test_a_linked_program_is_followed_and_a_retry_that_fits_is_no_finding(
    lab, model, batches, results, found
):
    prefix = outside.llama()
    libraries = [f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib", "-lllama", "-lggml"]
    program = lab.compile("llama_client.c", f"-I{prefix}/include", *libraries)
    run = lab.preloaded(program, model, *batches).succeeded()
    assert run.out == results
    pools = [finding.full_pool for finding in run.report.findings]
    assert [(pool.held_tokens, pool.batch_tokens, pool.failed_calls) for pool in pools] == found


@pytest.mark.parametrize(("build", "found"), [("-DNEW", [(6, 3)]), ("-DOLD", [])])
def test_opaque_batches_are_counted_and_a_build_that_we_do_not_know_is_left_alone(
    lab, build, found
):
    run = lab.python(f"""
        assert not hasattr(ctypes.CDLL(None), "llama_decode")
        llama, results = ctypes.CDLL("{lab.compile("llama_like.c", "-shared", build)}"), []
        for _ in range(4):
            for token in range(3): llama.llama_batch_ext_add_token(64, 0, token)
            results.append(llama.llama_process(8, 1, 64))
        say(results=results), start()
    """)
    assert run.said.results == [0, 0, 1, 1]
    pools = [finding.full_pool for finding in run.findings("pool-full")]
    assert [(pool.held_tokens, pool.batch_tokens) for pool in pools] == found
