"""What keeps real nodes from changing the machine. Each test only looks."""

import os
import subprocess
from pathlib import Path

import pytest

from handover_lab.nodes import containment


@pytest.fixture(autouse=True)
def _contained():
    containment.require()


def test_no_user_or_group_inside_is_one_of_the_machines_own():
    for name in ("uid_map", "gid_map"):
        _, outside, _ = Path("/proc/self", name).read_text().split()
        assert int(outside) > 65535


def test_every_cgroup_is_read_only():
    mounts = [line.split() for line in Path("/proc/mounts").read_text().splitlines()]
    cgroups = [point for _, point, kind, *_ in mounts if kind.startswith("cgroup")]

    assert cgroups
    assert [point for point in cgroups if not os.statvfs(point).f_flag & os.ST_RDONLY] == []


def test_the_machines_sysctls_are_not_writable():
    assert not os.access("/proc/sys/vm/overcommit_memory", os.W_OK)


@pytest.mark.parametrize("family", ["-4", "-6"])
def test_there_is_no_route_out(family):
    assert subprocess.check_output(["ip", family, "route", "show", "default"]) == b""
