"""Installs the programs that the lab and its tests run, once per machine."""

import asyncio
import fcntl
import hashlib
import os
import platform
import re
import shutil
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
CONTROL_PLANE_PROGRAMS = ("kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")
NODE_PROGRAMS = ("kubelet", "kube-proxy")
# The programs may lie deeper, as in a conda environment or in Kubernetes' unpacked server archive.
PROGRAM_FOLDERS = (".", "bin", "server/bin", "kubernetes/server/bin")
COPY_PREFIX = "kubernetes-copy-"
SETS = {
    "etcd": ["etcd"],
    "node-22": ["nodejs=22"],
    "python-3.13": ["python=3.13"],
    "opentofu": ["opentofu", "terraform-provider-aws"],
    "actionlint": ["actionlint"],
}


class LabError(HandoverError):
    """The lab cannot run, or did not reach a state in time."""


class NotInstalled(LabError):
    """conda-forge cannot be reached, or lacks a package."""


def unsupported() -> str | None:
    if sys.platform == "linux" and platform.machine() in ("x86_64", "aarch64"):
        return None
    here = f"{platform.system()} on {platform.machine()}"
    return f"The lab needs Linux on x86_64 or aarch64, and this is {here}."


def cache_folder() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "node-handover"


def chosen_kubernetes() -> str | Path:
    """A version to install, or a folder of programs."""
    given = os.environ.get(KUBERNETES_VARIABLE, "").strip() or KUBERNETES
    if version := re.fullmatch(r"v?(1\.[0-9]+(\.[0-9]+)?)", given, re.IGNORECASE):
        return version[1]
    folder = Path(os.path.expanduser(given)).resolve()
    if not folder.is_dir():
        raise LabError(
            f"{KUBERNETES_VARIABLE} needs a version such as {KUBERNETES}, or a folder of "
            f"Kubernetes binaries: {given!r} is no version, and {folder} is no folder."
        )
    inside = (folder / name for name in PROGRAM_FOLDERS)
    return next((each for each in inside if (each / "kube-apiserver").is_file()), folder)


def settle_kubernetes() -> None:
    """Lets a child find the chosen folder's programs from any directory, and as any user."""
    if isinstance(chosen_kubernetes(), Path):
        os.environ[KUBERNETES_VARIABLE] = str(control_plane())


def control_plane() -> Path:
    if isinstance(chosen := chosen_kubernetes(), Path):
        return _copy_of(chosen, CONTROL_PLANE_PROGRAMS)
    specs = [f"kubernetes-server={chosen}", f"kubernetes-client={chosen}", "etcd"]
    try:
        return _programs(f"kubernetes-{chosen}", specs)
    except NotInstalled as error:
        other_way = f"{KUBERNETES_VARIABLE} can also name a folder of Kubernetes binaries."
        raise LabError(f"{str(error).strip().rstrip('.')}. {other_way}") from error


def kubelet() -> Path:
    """The folder also has kube-proxy."""
    if isinstance(chosen := chosen_kubernetes(), Path):
        return _copy_of(chosen, CONTROL_PLANE_PROGRAMS + NODE_PROGRAMS)
    return _programs(f"kubelet-{chosen}", [f"kubernetes-node={chosen}"])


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


def _copy_of(folder: Path, needed: tuple[str, ...]) -> Path:
    """The lab runs a copy in its cache, which real nodes can read whatever the folder's modes."""
    if reason := unsupported():
        raise LabError(reason)
    if missing := [name for name in needed if not (folder / name).is_file()]:
        raise LabError(
            f"The folder {folder}, which {KUBERNETES_VARIABLE} names, lacks {', '.join(missing)}."
        )
    if folder.parent.match(f"{cache_folder().name}/{COPY_PREFIX}*"):
        return folder
    known = (folder / name for name in (*CONTROL_PLANE_PROGRAMS, *NODE_PROGRAMS, "etcd"))
    found = [program for program in known if program.is_file()]
    stamps = [(str(each), each.stat().st_size, each.stat().st_mtime_ns) for each in found]
    digest = hashlib.sha256(repr(stamps).encode()).hexdigest()[:12]
    copy = cache_folder() / f"{COPY_PREFIX}{digest}" / "bin"
    with installing(copy.parent, [f"a copy of {folder}"]) as is_needed:
        if is_needed:
            shutil.rmtree(copy, ignore_errors=True)
            copy.mkdir(parents=True)
            for program in found:
                shutil.copyfile(program, copy / program.name)
            for path in (copy.parent, copy, *copy.iterdir()):
                path.chmod(0o755)  # A download is not executable.
            _check_that_it_runs(copy / "kube-apiserver", folder)
            if not (copy / "etcd").exists():  # Kubernetes' releases do not include it.
                (copy / "etcd").symlink_to(os.path.relpath(_programs("etcd") / "etcd", copy))
    return copy.resolve()


def _check_that_it_runs(program: Path, source: Path) -> None:
    try:
        subprocess.run([program, "--version"], capture_output=True, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise LabError(
            f"{source / program.name} does not run here: is it a whole download, for Linux on "
            f"{platform.machine()}?"
        ) from error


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
        wanted = ", ".join(specs)
        raise NotInstalled(f"Cannot install {wanted} from conda-forge: {error}") from error
