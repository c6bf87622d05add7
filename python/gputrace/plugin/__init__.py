"""The pytest plugin's entry point. In a run that is not traced, it only declares its options."""

from collections.abc import Generator

import pytest

from gputrace._binary import GputraceError
from gputrace._collector import Collector
from gputrace._shim import is_traced
from gputrace.plugin import children, launch, options, schedule
from gputrace.plugin.gate import Gate
from gputrace.plugin.scopes import Scopes
from gputrace.plugin.summary import Summary
from gputrace.plugin.victims import Victims


def pytest_addoption(parser: pytest.Parser) -> None:
    options.declare(parser)


# Outermost, so that output is not captured yet and no conftest has been imported.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(
    early_config: pytest.Config, args: list[str]
) -> Generator[None, object, None]:
    given = early_config.known_args_namespace
    schedule.check_flags(given, args)
    if launch.lacks_following(given) or (options.wants_tracing(given) and not is_traced()):
        launch.start_again_traced(early_config)
    yield


def pytest_configure(config: pytest.Config) -> None:
    for line in options.MARKERS:
        config.addinivalue_line("markers", line)
    schedule.register_shard(config)
    if not is_traced():
        if options.wants_tracing(config.option):
            launch.refuse(config)
        return
    if launch.lacks_following(config.option):
        raise pytest.UsageError(
            "gputrace: this run is traced already; use `gputrace run --follow-exec`"
        )
    # A session inside a session, as pytester makes, is a part of the outer one's test.
    if Collector.current is not None or config.option.help or config.option.collectonly:
        return
    try:
        collector = Collector(config.rootpath, options.flags(config.option))
    except GputraceError as cause:
        raise pytest.UsageError(f"gputrace: {cause}") from None
    if not collector.is_recording:
        # The library has said why.
        if collector.fail:
            raise pytest.UsageError(
                "gputrace: this run is not recorded, so its tests cannot be judged"
            )
        schedule.refuse(config, "this run is not recorded")
        return
    scopes = Scopes(collector)
    plugins = scopes, Gate(collector, scopes), Victims(collector), Summary(collector, config)
    for plugin in plugins:
        config.pluginmanager.register(plugin)
    children.watch(config)
    schedule.register(config, collector)
