"""The programs of a real node that come from Debian. They are unpacked, and never installed."""

import os
import re
import shutil
import subprocess
import sysconfig
import tempfile
from pathlib import Path

from handover_lab.toolchain import LabError, cache_folder, installing

PACKAGES = [
    "busybox-static", "catatonit", "conntrack", "containerd", "containernetworking-plugins",
    "crun", "haproxy", "iproute2", "iptables", "libnginx-mod-http-echo", "nginx",
]  # fmt: skip
PROGRAM_FOLDERS = ("usr/sbin", "usr/bin", "sbin", "bin")


def root() -> Path:
    prefix = cache_folder() / "node-packages"
    with installing(prefix, PACKAGES) as is_needed:
        if is_needed:
            _unpack(prefix)
    return prefix


def program(name: str) -> Path:
    path = os.pathsep.join(str(root() / folder) for folder in PROGRAM_FOLDERS)
    if not (found := shutil.which(name, path=path)):
        raise LabError(f"There is no {name} in {root()}: delete that folder, and try again.")
    return Path(found)


def environment(first: list[Path]) -> dict[str, str]:
    """Under it the packages' programs are found, after those in `first`, and find their parts."""
    programs = [base / folder for base in (root(), Path("/")) for folder in PROGRAM_FOLDERS]
    architecture = sysconfig.get_config_var("MULTIARCH")
    libraries = [
        root() / each for each in (f"usr/lib/{architecture}", f"lib/{architecture}", "usr/lib")
    ]
    return {
        "PATH": os.pathsep.join(map(str, first + programs)),
        "LD_LIBRARY_PATH": os.pathsep.join(map(str, libraries)),
        "XTABLES_LIBDIR": str(libraries[0] / "xtables"),
    }


def _unpack(prefix: Path) -> None:
    if not shutil.which("apt-get"):
        raise LabError(
            "Real nodes take their runtime from Debian's packages, so they need apt-get."
        )
    # A simulated install names the packages, and whatever they need that this machine lacks.
    plan = _run(
        "apt-get", "install", "--simulate", "--reinstall", "--no-install-recommends", *PACKAGES
    )
    with tempfile.TemporaryDirectory() as downloads:
        _run("apt-get", "download", *re.findall(r"^Inst (\S+)", plan, re.MULTILINE), cwd=downloads)
        for package in Path(downloads).glob("*.deb"):
            _run("dpkg", "--extract", str(package), str(prefix))
    # The package's install script would make these links.
    for family in ("iptables", "ip6tables"):
        for suffix in ("", "-save", "-restore"):
            link = prefix / "usr/sbin" / f"{family}{suffix}"
            link.unlink(missing_ok=True)
            link.symlink_to("xtables-nft-multi")


def _run(*command: str, cwd: str | None = None) -> str:
    done = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if done.returncode:
        raise LabError(
            f"Cannot fetch the packages of real nodes. Does this machine need apt-get update? "
            f"{command[0]} said: {done.stderr.strip()}"
        )
    return done.stdout
