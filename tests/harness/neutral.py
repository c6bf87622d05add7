"""Runs that the repository keeps are made in namespaces, so that they name no real machine."""

import getpass
import importlib.util
import shutil
import socket
import subprocess
from pathlib import Path

from harness import ROOT, outside
from harness.lab import BINARY

UNSHARE = ["unshare", "--user", "--map-root-user", "--uts", "--pid", "--fork", "--mount-proc"]
# For a shell in those namespaces, with a scratch folder mounted on /opt.
DISGUISE = """
echo 00000000-0000-0000-0000-000000000001 >/opt/boot_id
mount --bind /opt/boot_id /proc/sys/kernel/random/boot_id
python3 -c "import socket; socket.sethostname('example')"
"""


def copy_gputrace(site):
    """Copies the installed package into a folder for PYTHONPATH, with the binary in its `bin`."""
    (site / "bin").mkdir(parents=True)
    shutil.copy(BINARY, site / "bin")
    for part in Path(importlib.util.find_spec("gputrace").origin).parents[1].glob("gputrace*"):
        shutil.copytree(part, site / part.name, ignore=shutil.ignore_patterns("*.pyc"))


def ensure_neutral(folder, scratch):
    boot = Path("/proc/sys/kernel/random/boot_id").read_text().strip()
    host = socket.gethostname()
    private = [ROOT, outside.CACHE.resolve(), scratch, Path.home(), f"/{getpass.getuser()}/", boot]
    unpack = [outside.program("zstd"), "--decompress", "--stdout"]
    for path in filter(Path.is_file, folder.rglob("*")):
        is_packed = path.suffix == ".gtpack"
        data = subprocess.check_output([*unpack, path]) if is_packed else path.read_bytes()
        for text in [*map(str, private), f'"{host}"', f"{chr(len(host))}{host}"]:
            if (at := data.find(text.encode())) >= 0:
                raise SystemExit(f"{path.name} names this machine: {data[at : at + 200]!r}")
