"""Spans for plain unittest: `python -m gputrace.unittest`, with unittest's own arguments."""

import unittest

from gputrace._collector import Collector
from gputrace._marks import mark
from gputrace._shim import is_traced


class TestResult(unittest.TextTestResult):
    """Opens a span for each test."""

    _is_open = False

    def startTest(self, test: unittest.TestCase) -> None:  # noqa: N802
        super().startTest(test)
        mark("begin", name=test.id(), speaker="process", checked=True)
        self._is_open = True

    def _setupStdout(self) -> None:  # noqa: N802
        # unittest calls this before each test, and before a class's or module's set-up and
        # tear-down. Only by then has the suite dropped the last test's instance.
        self._end_test()
        super()._setupStdout()  # type: ignore[misc]

    def stopTestRun(self) -> None:  # noqa: N802
        self._end_test()
        super().stopTestRun()

    def _end_test(self) -> None:
        if self._is_open:
            self._is_open = False
            mark("end", speaker="process", raised=False)


class TestRunner(unittest.TextTestRunner):
    """For `unittest.main(testRunner=...)`. In a run that is not traced, it is the usual runner."""

    resultclass = TestResult  # type: ignore[assignment]

    def run(self, test: unittest.TestSuite | unittest.TestCase) -> unittest.TextTestResult:
        collector = Collector.shared() if is_traced() else None
        mark("suite_start")
        try:
            return super().run(test)
        finally:
            if collector is not None:
                collector.end_session()


if __name__ == "__main__":
    unittest.main(module=None, testRunner=TestRunner)
