"""The fix that a finding offers is one that its code can take."""

from harness import TENSOR

SUITE = f"""{TENSOR}
        import functools, unittest
        kept = []
        def setup_module(): kept.append(Tensor(2 * MIB))
        def setup_function(function):
            if function is test_function: kept.append(Tensor(3 * MIB))
        def test_function(): pass
        class TestPlain:
            @classmethod
            def setup_class(cls): cls.weights = Tensor(4 * MIB)
            def setup_method(self): self.batch = Tensor(5 * MIB)
            def test_method(self): pass
        class TestCase(unittest.TestCase):
            @classmethod
            def setUpClass(cls):
                cls.weights = Tensor(6 * MIB)
                Worker().ask("alloc(7 * MIB)")
            def setUp(self): kept.append(Tensor(8 * MIB))
            def test_case(self): pass
        @pytest.fixture
        def returns(): return alloc(9 * MIB)
        def test_returns(returns): pass
        @functools.lru_cache
        def table(): return Tensor(10 * MIB)
        def test_cache(): table()
        @pytest.mark.parametrize("layer", [[]])
        def test_parameter(layer): layer.append(Tensor(11 * MIB))
"""
TEARDOWNS = {
    2: "in `teardown_module`",
    3: "in `teardown_function`",
    4: "in `teardown_class`",
    5: "in `teardown_method`",
    6: "in `tearDownClass`",
    8: "in `tearDown`",
}


def fixes(run):
    return {leak.bytes >> 20: leak.fix for leak in run.report.findings if leak.fails}


def test_each_kind_of_setup_and_holder_has_its_own_fix(lab):
    run = lab.gate(SUITE)
    expected = TEARDOWNS | {
        7: "stop the process and wait for it in `tearDownClass`",
        9: "have it `yield` its value",
        10: "call `table.cache_clear()`",
        11: "pytest keeps parameters for the whole session",
    }
    found = fixes(run)
    assert found.keys() == expected.keys()
    assert {size: fix for size, fix in found.items() if expected[size] not in fix} == {}
    assert "left by `setUpClass` of TestCase" in run.out
    assert "_fixture_" not in run.out


def test_the_stack_names_the_teardown_where_there_is_no_plugin(lab):
    found = fixes(lab.bare_pytest(SUITE))
    assert {size: found[size].rpartition(", ")[2] for size in TEARDOWNS} == TEARDOWNS
