"""Installs the programs that the lab and its tests run, once per machine."""

import asyncio
import fcntl
import os
import platform
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from pathlib import Path

from handover.errors import HandoverError

CDK_CLI = "aws-cdk@2.1149.0"
KUBERNETES = "1.34"
KUBERNETES_VARIABLE = "HANDOVER_KUBERNETES"
SETS = {
    "node-22": ["nodejs=22"],
    "python-3.13": ["python=3.13"],
    "opentofu": ["opentofu", "terraform-provider-aws"],
    "actionlint": ["actionlint"],
}


class LabError(HandoverError):
    """The lab cannot run, or did not reach a state in time."""


def unsupported() -> str | None:
    if sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64"):
        return None
    here = f"{platform.system()} on {platform.machine()}"
    return f"The lab needs Linux on x86_64 or aarch64, and this is {here}."


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "node-handover"


def kubernetes_version() -> str:
    given = os.environ.get(KUBERNETES_VARIABLE, "").strip() or KUBERNETES
    if not (version := re.fullmatch(r"v?(1\.[0-9]+(\.[0-9]+)?)", given, re.IGNORECASE)):
        raise LabError(f"{KUBERNETES_VARIABLE} needs a version such as {KUBERNETES}: {given!r}.")
    return version[1]


def control_plane() -> Path:
    version = kubernetes_version()
    specs = [f"kubernetes-server={version}", f"kubernetes-client={version}", "etcd"]
    return _programs(f"kubernetes-{version}", specs)


def kubelet() -> Path:
    """The folder also has kube-proxy."""
    version = kubernetes_version()
    return _programs(f"kubelet-{version}", [f"kubernetes-node={version}"])


def node() -> Path:
    return _programs("node-22")


def cdk() -> Path:
    """The CDK CLI, from npm. It needs `node()` on the PATH."""
    programs, prefix = node(), cache_folder() / CDK_CLI
    with installing(prefix, [CDK_CLI]) as is_needed:
        if is_needed:
            command = [programs / "npm", "install", "--silent", "--prefix", prefix, CDK_CLI]
            path = {"PATH": f"{programs}{os.pathsep}{os.environ['PATH']}"}
            if subprocess.run(list(map(str, command)), env=os.environ | path).returncode:
                raise LabError(f"Cannot install {CDK_CLI} with npm.")
    return prefix / "node_modules" / ".bin" / "cdk"


def lambda_python() -> Path:
    return _programs("python-3.13") / "python3.13"


def opentofu() -> Path:
    return _programs("opentofu")


def actionlint() -> Path:
    return _programs("actionlint") / "actionlint"


def _programs(name: str, specs: list[str] | None = None) -> Path:
    if reason := unsupported():
        raise LabError(reason)
    prefix, specs = cache_folder() / name, specs or SETS[name]
    with installing(prefix, specs) as is_needed:
        if is_needed:
            # It runs in a thread, since the caller may be inside an event loop already.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _install(specs, prefix)).result()
    return prefix / "bin"


@contextmanager
def installing(prefix: Path, what: list[str]) -> Iterator[bool]:
    """One process at a time. Says whether it is still to be done."""
    if (prefix / ".installed").exists():  # Real nodes can read the cache, but not lock it.
        yield False
        return
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with Path(f"{prefix}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if is_needed := not (prefix / ".installed").exists():
            print(f"Installing {', '.join(what)} into {prefix}", file=sys.stderr)
        yield is_needed
        (prefix / ".installed").touch()


async def _install(specs: list[str], prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    try:
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, target_prefix=prefix, show_progress=False)
    except Exception as error:  # Rattler's errors share no base class.
        raise LabError(f"Cannot install {', '.join(specs)} from conda-forge: {error}") from error
