"""`--help` and its examples, and completion in real shells."""

import os
import pty
import re
import select
import shlex
import subprocess

import pytest

from harness import outside
from harness.lab import BINARY


def help_of(*command):
    return subprocess.check_output([BINARY, *command, "--help"], text=True)


def commands():
    listing = help_of().partition("Commands:\n")[2].partition("\n\n")[0]
    return {line.split()[0] for line in listing.splitlines()} - {"help"}


def examples(text):
    """The arguments of each gputrace command in the examples."""
    section = "".join(re.split(r"^Examples?:$", text, flags=re.MULTILINE)[1:])
    # A remark stands at least two spaces away.
    lines = [line.split("  ")[1] for line in section.splitlines() if line[:2] == "  "]
    found = (re.search(r"(?<![-\w])gputrace ([^#|)>;&]*)", line) for line in lines)
    return [shlex.split(words[1]) for words in found if words]


def test_each_command_is_described_and_has_an_example_of_itself():
    assert commands() >= {"run", "report", "check", "doctor", "completions"}
    texts = {name: help_of(name) for name in commands()}
    assert [name for name, text in texts.items() if text.startswith("Usage")] == []
    assert [n for n, text in texts.items() if [n] not in [it[:1] for it in examples(text)]] == []


def test_each_example_is_accepted(lab):
    every = [it for name in [[], *zip(commands())] for it in examples(help_of(*name))]
    assert len(every) > len(commands())
    lab.remove_driver()
    # With nothing on the path and no run at hand, each one stops soon after it has been parsed.
    for arguments in [*every, ["report", "--no-such-flag"]]:
        folder = lab.new_directory()
        folder.mkdir()
        run = lab.gputrace(*arguments, cwd=folder, env={"PATH": folder, "CUDA_VISIBLE_DEVICES": ""})
        assert ("try '--help'" in run.err) == (arguments not in every), (arguments, run)


def type_into(lab, shell, setup, keys):
    """Types the setup into a terminal, and then the keys. Gives the arguments that they became."""
    ours, theirs = pty.openpty()
    env = lab.env | {"HOME": str(lab.path), "TERM": "dumb"}
    streams = dict.fromkeys(["stdin", "stdout", "stderr"], theirs)
    command = ["setsid", "--ctty", "--wait", *shell]
    with subprocess.Popen(command, cwd=lab.path, env=env, **streams) as process:

        def read_until(pattern, seen=""):
            while not (found := re.search(pattern, seen)):
                assert select.select([ours], [], [], 60)[0], seen
                seen += os.read(ours, 4096).decode(errors="replace")
            return found

        try:
            echo = 'gputrace() { echo "ran"":$*."; }; PS1="ready""> "'
            os.write(ours, f"{setup}; {echo}\n".encode())
            read_until("ready> ")
            os.write(ours, f"gputrace {keys}\n".encode())
            return read_until(r"ran:(.*)\.")[1]
        finally:
            os.close(ours), os.close(theirs)
            process.wait(60)


def advised(shell):
    """The line that `--help` gives for that shell."""
    return re.search(rf"  (.*completions {shell}.*?) +#", help_of("completions"))[1]


@pytest.mark.parametrize(
    ("shell", "flags", "first"),
    [("bash", ["--norc", "-i"], ":"), ("zsh", ["-fi"], "autoload compinit; compinit -uD")],
)
def test_tab_completes_commands_flags_and_values(lab, shell, flags, first):
    command, setup = [outside.program(shell), *flags], f"{first}; {advised(shell)}"
    typed = type_into(lab, command, setup, "doc\t--for\tj\t")
    assert typed.replace("=", " ") == "doctor --format json"
    assert type_into(lab, command, setup, "inte\t") == "inte"
    assert type_into(lab, command, setup, "expl\toutlived-s\t") == "explain outlived-scope"


def test_fish_completes_commands_flags_and_values(lab):
    def offered(line):
        script = f"{advised('fish')}; complete --do-complete 'gputrace {line}'"
        run = lab.untraced(outside.program("fish"), "-c", script, env={"HOME": lab.path})
        return {line.split("\t")[0] for line in run.succeeded().out.splitlines()}

    assert offered("") - {"help"} == commands()
    assert offered("run --sim") == {"--simulate"}
    assert offered("doctor --format ") == {"text", "json"}
    assert offered("explain outlived") == {"outlived-run", "outlived-scope"}
