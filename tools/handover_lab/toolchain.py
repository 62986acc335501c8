"""Installs the programs that the lab and its tests run, from conda-forge, once per machine."""

import asyncio
import fcntl
import os
import platform
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from handover.errors import HandoverError

SETS = {
    "kubernetes-1.34": ["kubernetes-server=1.34", "kubernetes-client=1.34", "etcd"],
    "node-22": ["nodejs=22"],
    "python-3.13": ["python=3.13"],
    "opentofu": ["opentofu", "terraform-provider-aws"],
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


def control_plane() -> Path:
    return _programs("kubernetes-1.34")


def node() -> Path:
    return _programs("node-22")


def lambda_python() -> Path:
    return _programs("python-3.13") / "python3.13"


def opentofu() -> Path:
    return _programs("opentofu")


def _programs(name: str) -> Path:
    if reason := unsupported():
        raise LabError(reason)
    cache = cache_folder()
    cache.mkdir(parents=True, exist_ok=True)
    prefix = cache / name
    with (cache / f"{name}.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (prefix / ".installed").exists():
            print(f"Installing {', '.join(SETS[name])} into {prefix}", file=sys.stderr)
            # In a thread, since the caller may be inside an event loop already.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(asyncio.run, _install(SETS[name], prefix)).result()
            (prefix / ".installed").touch()
    return prefix / "bin"


async def _install(specs: list[str], prefix: Path) -> None:
    from rattler import VirtualPackage, install, solve

    try:
        records = await solve(["conda-forge"], specs, virtual_packages=VirtualPackage.detect())
        await install(records, target_prefix=prefix, show_progress=False)
    except Exception as error:  # rattler's errors share no base class
        raise LabError(f"Cannot install {', '.join(specs)} from conda-forge: {error}") from error
