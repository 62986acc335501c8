"""Keeps real nodes away from the machine that runs them.

A command gets user, mount, PID, network, UTS and IPC namespaces of its own, with no route out. Its
root is an unprivileged user outside, so the kernel itself refuses it the machine's sysctls,
firewall, routes and mounts. Cgroups are read-only. Everything ends when the command does.
"""

import ctypes
import os
import signal
import socket
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from handover_lab import toolchain
from handover_lab.processes import PR_SET_PDEATHSIG
from handover_lab.toolchain import LabError

ID_MAP = "0 200000 65536"
# These are CLONE_NEWUSER, NEWNS, NEWPID, NEWNET, NEWUTS and NEWIPC.
NAMESPACES = 0x10000000 | 0x20000 | 0x20000000 | 0x40000000 | 0x4000000 | 0x8000000
MS_RDONLY, MS_REMOUNT, MS_BIND, MS_REC, MS_PRIVATE = 0x1, 0x20, 0x1000, 0x4000, 0x40000
SCRATCH_FOLDERS = (Path("/run"), Path("/tmp"))
PASSED_ON = ("PYTHONPATH", "TERM", toolchain.KUBERNETES_VARIABLE)
NO_AWS = {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
}
REFUSED = (
    "This machine does not allow the namespaces that real nodes run in ({}). A container or a "
    "security policy may forbid them: use a virtual machine. `make test` needs none."
)


def check_machine() -> None:
    if reason := toolchain.unsupported():
        raise LabError(reason)
    if os.geteuid():
        raise LabError(
            "Real nodes must be started by root, which alone can give their user namespace a "
            "range of unprivileged ids. `make test` needs no root."
        )


def require() -> None:
    if Path("/proc/self/uid_map").read_text().split() != ID_MAP.split():
        raise LabError("Real nodes run only in their own namespaces: use make test-nodes.")


def run(command: list[str], environment: dict[str, str]) -> int:
    """Returns the command's exit code."""
    environment = environment | NO_AWS | {"HOME": "/tmp", "PYTHONDONTWRITEBYTECODE": "1"}
    environment |= {name: os.environ[name] for name in PASSED_ON if name in os.environ}
    environment["XDG_CACHE_HOME"] = str(toolchain.cache_folder().resolve().parent)
    ours, theirs = socket.socketpair()

    def enter() -> int:
        ours.close()
        _call("unshare", NAMESPACES)
        theirs.send(b".")
        if not theirs.recv(1):
            return 1
        _become_root_inside()
        return _wait(_fork(lambda: _execute(command, environment)))

    child = _fork(enter)
    theirs.close()
    with ours:
        try:
            if ours.recv(1):
                for name in ("uid_map", "gid_map"):
                    Path(f"/proc/{child}/{name}").write_text(ID_MAP)
                ours.send(b".")
        except OSError as error:
            raise LabError(REFUSED.format(error)) from error
    return _wait(child)


def _become_root_inside() -> None:
    """The new root may be shut out of a home folder, so what it needs is mounted again for it."""
    here, parent = Path.cwd(), os.getppid()
    needed = [here, toolchain.cache_folder(), *map(Path, (sys.prefix, sys.base_prefix, *sys.path))]
    folders = sorted({each.resolve() for each in needed if each.is_dir()})
    handles = {folder: os.open(folder, os.O_PATH) for folder in folders}
    closed = {up for each in folders for up in each.parents if not up.stat().st_mode & 0o001}

    os.setgroups([])
    os.setresgid(0, 0, 0)
    os.setresuid(0, 0, 0)
    _call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)  # A change of user clears it.
    if os.getppid() != parent:
        raise ProcessLookupError("the process that started this one has ended")
    _mount("none", Path("/"), MS_REC | MS_PRIVATE)
    for line in Path("/proc/mounts").read_text().splitlines():
        if (point := Path(line.split()[1])).is_relative_to("/sys/fs/cgroup"):
            _make_read_only(point)
    for folder in sorted({*SCRATCH_FOLDERS, *closed}):
        if folder.exists():
            _mount("tmpfs", folder, kind="tmpfs")
    for folder, handle in handles.items():
        if not folder.exists():
            folder.mkdir(parents=True)
            _mount(f"/proc/self/fd/{handle}", folder, MS_BIND | MS_REC)
            _make_read_only(folder)
    os.chdir(here)


def _execute(command: list[str], environment: dict[str, str]) -> int:
    """This is the first process of the new PID namespace."""
    _mount("proc", Path("/proc"), os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC, kind="proc")
    subprocess.run(["ip", "link", "set", "lo", "up"], env=environment, check=True)
    # This sysctl is the new network namespace's own, which routes between the nodes.
    Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
    os.execve(command[0], command, environment)


def _fork(work: Callable[[], int]) -> int:
    if child := os.fork():
        return child
    code = 1
    try:
        _call("prctl", PR_SET_PDEATHSIG, signal.SIGKILL)
        code = work()
    except Exception as error:  # It must not return into the code of its parent.
        print(REFUSED.format(error), file=sys.stderr, flush=True)
    finally:
        os._exit(code)


def _wait(child: int) -> int:
    """Ctrl-C reaches the command too, which is left to tidy up."""
    handler = signal.signal(signal.SIGINT, signal.SIG_IGN)
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    signal.signal(signal.SIGINT, handler)
    return code if code >= 0 else 128 - code


def _make_read_only(point: Path) -> None:
    # A user namespace may not drop these flags. statvfs and mount give them the same numbers.
    kept = os.statvfs(point).f_flag & (os.ST_NOSUID | os.ST_NODEV | os.ST_NOEXEC)
    _mount("none", point, MS_REMOUNT | MS_BIND | MS_RDONLY | kept)


def _mount(source: str, point: Path, flags: int = 0, kind: str = "") -> None:
    _call("mount", source.encode(), bytes(point), kind.encode(), ctypes.c_ulong(flags), None)


def _call(name: str, *arguments: object) -> None:
    """Python 3.11 has none of these system calls."""
    if getattr(ctypes.CDLL(None, use_errno=True), name)(*arguments):
        raise OSError(f"{name}: {os.strerror(ctypes.get_errno())}")
