"""Real nodes refuse to start where they would not be contained, and say why."""

import errno
import os
import sys

import pytest

from handover_lab.cluster.control_plane import ControlPlane
from handover_lab.nodes import __main__ as command
from handover_lab.nodes import containment
from handover_lab.toolchain import LabError

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="The lab needs Linux.")


def test_a_control_plane_for_real_nodes_needs_their_namespaces():
    with pytest.raises(LabError, match="use make test-nodes"):
        ControlPlane(has_real_nodes=True)


def test_another_user_is_told_that_it_takes_root(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1000)

    assert "must be started by root" in command.main(["true"])


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_nothing_runs_on_a_machine_that_refuses_the_namespaces(monkeypatch, capfd, tmp_path):
    def refuse(name, *_):
        if name == "unshare":
            raise OSError(os.strerror(errno.EPERM))

    monkeypatch.setattr(containment, "_call", refuse)

    assert containment.run(["/usr/bin/touch", str(tmp_path / "ran")], {}) == 1
    assert "does not allow the namespaces" in capfd.readouterr().err
    assert list(tmp_path.iterdir()) == []
