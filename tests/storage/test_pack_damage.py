"""Damage within a packed file whose own checksum is right, so that it reaches the later readers.

FUZZ_ROUNDS and FUZZ_SEED give a longer run.
"""

import io
import json
import os
import random
import resource
import subprocess
import tarfile

from harness import GIB, outside
from harness.lab import only

ROUNDS, SEED = int(os.environ.get("FUZZ_ROUNDS", 60)), int(os.environ.get("FUZZ_SEED", 8))
HEADER, FIRST_RECORD = 20, 80
FORMATS = ["text", "html", "markdown", "junit", "github", "perfetto", "folded", "pprof", "pytorch"]
ODD = [None, 0, -1, 1, 2**32 - 1, 2**64 - 1, 1e308, "", "\0\x1b", "x" * 100_000, [], {}, [[[]]]]
SUITE = """
    kept = []
    def test_leak(): kept.append(alloc(GIB))
    def test_engine():
        kept.append(Worker())
        kept[-1].ask("alloc(GIB)")
    def test_last(): pass
"""


def zstd(data, *flags):
    return subprocess.check_output([outside.program("zstd"), "-qc", *flags], input=data)


def members_of(packed):
    with tarfile.open(fileobj=io.BytesIO(zstd(packed, "-d"))) as archive:
        return {member.name: archive.extractfile(member).read() for member in archive}


def repacked(packed, members):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w", format=tarfile.USTAR_FORMAT) as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return packed[:HEADER] + zstd(buffer.getvalue())


def with_odd_value(value, dice):
    if not (isinstance(value, (dict, list)) and value) or dice.random() < 0.05:
        return dice.choice(ODD)
    key = dice.choice(list(value) if isinstance(value, dict) else range(len(value)))
    value[key] = with_odd_value(value[key], dice)
    return value


def with_damage(data, dice):
    data, at = bytearray(data), dice.randrange(len(data.rstrip(b"\0")))
    match dice.randrange(3):
        case 0:
            data[at] ^= 1 << dice.randrange(8)
        case 1:
            data[at : at + 16] = dice.randbytes(16)
        case _:
            del data[at:]
    return data


def bounded():
    resource.setrlimit(resource.RLIMIT_DATA, (GIB, GIB))


def test_no_damage_gives_a_panic_a_hang_or_a_clean_verdict(lab):
    run = lab.bare_pytest(SUITE, env={"GPUTRACE_WAIT": 0})
    lab.gputrace("pack", run.directory, "-o", "run.gtpack").succeeded()
    packed = (lab.path / "run.gtpack").read_bytes()
    whole, statuses = members_of(packed), set()
    for seed in range(SEED, SEED + ROUNDS):
        dice = random.Random(seed)
        name = dice.choice(sorted(whole))
        # Other settings, or an earlier end, make another run, which may rightly be clean.
        is_another_run = name.endswith(".json") and dice.random() < 0.7
        if is_another_run:
            changed = json.dumps(with_odd_value(json.loads(whole[name]), dice)).encode()
        else:
            changed = with_damage(whole[name], dice)
        (lab.path / "bad.gtpack").write_bytes(repacked(packed, whole | {name: changed}))
        limits = {"timeout": 60, "preexec_fn": bounded}
        check = lab.gputrace("check", "bad.gtpack", **limits)
        assert check.status in (1, 2, 3) or (check.status == 0 and is_another_run), (seed, check)
        form = ["--format", dice.choice(FORMATS)]
        report = lab.gputrace("report", "bad.gtpack", *form, **limits)
        assert report.status in (0, 2), (seed, report.err)
        assert "\x1b" not in check.out + check.err, (seed, check)
        statuses.add(check.status)
    assert statuses >= {1, 2}


def test_a_log_whose_first_record_is_damaged_is_a_gap(lab):
    run = lab.bare_pytest(SUITE, env={"GPUTRACE_WAIT": 0})
    log = only(run.directory.glob(f"{run.report.tests[0].pid}-*.gtlog"))
    data = bytearray(log.read_bytes())
    data[FIRST_RECORD] ^= 1
    log.write_bytes(data)
    lab.gputrace("pack", run.directory, "-o", "run.gtpack").succeeded()
    for given in (run.directory, "run.gtpack"):
        check = lab.gputrace("check", given)
        assert (check.status, log.name in check.out) == (3, True), check
