"""scripts/check-docs itself, on small pages."""

import sys

import pytest

from harness import ROOT
from harness.lab import wait_for_end
from manual.outputs import matches, updated


@pytest.fixture
def check(lab):
    def check(text, *flags):
        page = lab.write("page.md", text)
        run = lab.untraced(sys.executable, ROOT / "scripts/check-docs", *flags, page.name)
        return run, page.read_text()

    return check


def console(*lines):
    return "\n".join(["```console", *lines, "```", ""])


def test_files_diffs_and_commands_take_effect_in_order_and_in_one_shell(check):
    run, _ = check(
        '```python title="a/b.py"\nx = 1\nprint(x)\nexit(3)\n```\n'
        + console("$ cd a", "$ python \\", "  b.py", "1", "$ echo $?", "3", "$ cd ..")
        + '```diff title="a/b.py"\n-x = 1\n+x = 2\n print(x)\n```\n'
        + "<!-- setup: export WORD=hidden -->\n\n```sh\nexit 1\n```\n"
        + console("$ python a/b.py; echo $WORD $PWD", "2", "hidden /home/me/project")
    )
    assert (run.status, run.out) == (0, "")


def test_a_page_chooses_its_gpus_and_can_name_a_recorded_run(check):
    run, _ = check(
        console("$ echo $GPUTRACE_SIM_CARDS", str(80 << 30))
        + "<!-- gpus: 2x1GiB -->\n"
        + console("$ echo $GPUTRACE_SIM_CARDS", f"{1 << 30},{1 << 30}")
        + "<!-- gpus: none -->\n"
        + console(
            "$ echo $GPUTRACE_SIM_CARDS",
            "$ gputrace check tests/engines/recorded/vllm-leak/run.gtpack",
            "...",
            "$ echo $?",
            "1",
        )
    )
    assert (run.status, run.out) == (0, "")


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        (console("$ echo 2 GiB", "3 GiB"), "page.md:2: `echo 2 GiB` printed something else"),
        (console("$ echo more"), "+more"),
        (console("$ no-such-program", "..."), "exited with 127"),
        (console("$ exit", "$ true"), "`exit` did not finish"),
        (console("output alone"), "must start with `$ command`"),
        ("<!-- setup: false -->\n", "`false` exited with 1"),
        ('```diff title="a.py"\n-x\n+y\n```\n', "has this diff's lines 0 times"),
        ('```text title="../a"\n```\n', "outside the examples' folder"),
        ("# A\n\n[b](other.md)\n", "page.md:3: the link to other.md leads to no file"),
        ("![b](other.png)\n", "other.png leads to no file"),
        ("| a |\n|---|\n| [b](#b) |\n", "page.md:3: the link to #b leads to no heading"),
        ("```sh\n# b\n```\n[b](page.md#b)\n", "page.md#b leads to no heading"),
    ],
)
def test_a_wrong_page_fails_and_is_left_alone(check, text, complaint):
    run, after = check(text)
    assert (run.status, after) == (1, text), run
    assert complaint in run.out


def test_anchors_are_spelt_as_github_spells_them(check):
    headings = "# When an `oom` fails: PyTorch's cache\n#### Twice\n#### Twice\n"
    run, _ = check(f"{headings}[a](#when-an-oom-fails-pytorchs-cache) [b](#twice-1) `[c](no.md)`\n")
    assert (run.status, run.out) == (0, "")


def test_update_rewrites_only_the_outputs_that_differ(check):
    same = console("$ echo pid $$ took 0.$RANDOM s", "pid 1 took 5 s")
    listed = "- an item\n\n  ```console\n  $ seq 2\n{}  ```\n"
    run, after = check(same + listed.format("  7\n"), "--update")
    assert (run.status, after) == (0, same + listed.format("  1\n  2\n"))
    run, again = check(after, "--update")
    assert (run.status, run.out, again) == (0, "", after)


def test_what_an_example_leaves_running_is_ended(check, lab):
    check(console(f"$ sleep 600 & echo $! >{lab.path}/pid"))[0].succeeded()
    pid = int((lab.path / "pid").read_text())
    wait_for_end(pid, "the example's process")


def allocating(gib):
    return console(f'$ gputrace run -- python -c "import cu; cu.alloc({gib} << 30)"', "...")


@pytest.mark.parametrize(
    ("kind", "before", "after", "complaint"),
    [
        ("oom", allocating(99), allocating(1), None),
        ("oom", allocating(1), allocating(1), "does not cause `oom too-much`, but one-time"),
        ("leak", allocating(99), allocating(1), "does not cause `leak too-much`"),
        ("oom", allocating(99), allocating(99), "the mended code still causes `oom too-much`"),
        ("oom", allocating(99), console("$ gputrace run -- false", "..."), "and exits with 1"),
        ("oom", allocating(99), "", "needs a command before `## The fix`, and one after it"),
    ],
    ids=["sound", "no cause", "another kind", "no fix", "fix fails", "fix not run"],
)
def test_a_reasons_page_must_cause_it_and_mend_it(lab, kind, before, after, complaint):
    lab.write("reasons/README.md", f"## {kind}: a\n\n| [`too-much`](too-much.md) | yes | b |\n")
    setup = "<!-- setup: export PYTHONPATH=$CHECKOUT/tests/programs -->\n\n"
    page = lab.write("reasons/too-much.md", f"{setup}{before}\n## The fix\n\n{after}")
    run = lab.untraced(sys.executable, ROOT / "scripts/check-docs", "--update", page)
    assert run.status == bool(complaint), run
    assert complaint in run.out if complaint else run.out == "", run


PRINTED = ["noise", "LEAK 2 GiB on GPU 0", "  at a.py:3", "  fix: free it", "noise", "1 failed"]


@pytest.mark.parametrize(
    ("shown", "expected"),
    [
        (["...", "LEAK 1 GiB on GPU 0", "  fix: free it", "..."], ["...", *PRINTED[1:4], "..."]),
        (["...", "LEAK", "fix:", "...", "1 failed"], ["...", *PRINTED[1:4], "...", "1 failed"]),
        (["noise", "gone", "LEAK 2 GiB on GPU 0", "  ..."], [*PRINTED[:2], "  ..."]),
        ([], PRINTED),
    ],
)
def test_update_keeps_the_elisions(shown, expected):
    assert not matches(shown, PRINTED)
    assert updated(shown, PRINTED) == expected
    assert matches(expected, PRINTED)


def test_update_keeps_one_whole_entry_whose_lines_have_moved_and_changed():
    shown = ["...", "LEAK 1 GiB", "  held by a", "  at b.py:1", "  fix: free it", "..."]
    entry = ["LEAK a test left all this", "  at b.py:1", "  held by a", "  fix: empty the list"]
    assert updated(shown, ["noise", *entry, "summary", *entry, "end"]) == ["...", *entry, "..."]


@pytest.mark.parametrize(
    ("one", "other", "is_same"),
    [
        ("held by pid 7 (python)", "held by pid 12345 (python)", True),
        ("==== 1 failed in 9.50s ====", "=== 1 failed in 70.12s (0:01:10) ===", True),
        ("full in about 41 minutes", "full in about 2 hours", True),
        ("held by pid 7 (python)", "held by pid 7 (worker)", False),
        ("pid 7, 2.00 GiB", "pid 7, 3.00 GiB", False),
        ("6.00 MiB a step, in 100 steps", "6.00 MiB a step, in 99 steps", False),
        ("at train.py:8", "at train.py:9", False),
        ("1 failed in 1s", "2 failed in 1s", False),
        ("  on GPU 0", "on GPU 0", False),
    ],
)
def test_only_what_varies_is_masked(one, other, is_same):
    assert matches([one], [other]) == is_same
