import os
import subprocess
from pathlib import Path

import pytest

from handover_lab import toolchain

SERVER = toolchain.CONTROL_PLANE_PROGRAMS
on_linux = pytest.mark.skipif(bool(toolchain.unsupported()), reason="The lab needs Linux.")


@pytest.mark.parametrize(
    ("given", "version"),
    [("1.31", "1.31"), (" v1.31\n", "1.31"), ("1.31.4", "1.31.4"), ("", toolchain.KUBERNETES)],
)
def test_the_kubernetes_version_is_read_as_people_type_it(monkeypatch, given, version):
    monkeypatch.setenv(toolchain.KUBERNETES_VARIABLE, given)

    assert toolchain.chosen_kubernetes() == version


@pytest.mark.parametrize("given", ["latest", "31", "1.31/../x"])
def test_anything_else_is_refused_with_the_variables_name(monkeypatch, given):
    monkeypatch.setenv(toolchain.KUBERNETES_VARIABLE, given)

    with pytest.raises(toolchain.LabError, match="HANDOVER_KUBERNETES needs a version"):
        toolchain.control_plane()


@pytest.fixture
def download(monkeypatch, tmp_path):
    """Writes programs as curl would, into a private folder. Each prints its name and version."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv(toolchain.KUBERNETES_VARIABLE, "my k8s")
    monkeypatch.chdir(tmp_path)

    def write(*names, into="my k8s", version="1.37"):
        Path(into).mkdir(0o700, parents=True, exist_ok=True)
        for name in names:
            Path(into, name).write_text(f"#!/bin/sh\necho {name} {version}\n")

    return write


def printed_by(program):
    return subprocess.check_output([program], text=True).strip()


@on_linux
@pytest.mark.parametrize(
    ("given", "into"),
    [
        ("my k8s", "my k8s"),
        (" ~/k8s/\n", "k8s"),
        (".", "kubernetes/server/bin"),
        ("./1.37", "1.37"),
    ],
)
def test_a_folder_is_read_as_people_type_and_unpack_it(monkeypatch, download, given, into):
    download(*SERVER, "etcd", into=into)
    monkeypatch.setenv(toolchain.KUBERNETES_VARIABLE, given)

    assert printed_by(toolchain.control_plane() / "kubectl") == "kubectl 1.37"


@on_linux
def test_a_folder_that_has_changed_is_read_again(download):
    download(*SERVER, "etcd")
    toolchain.control_plane()
    download("kubectl", version="1.37.1")

    assert printed_by(toolchain.control_plane() / "kubectl") == "kubectl 1.37.1"


@on_linux
def test_a_folder_without_etcd_gets_the_labs_own(download):
    download(*SERVER)
    download("etcd", into=(ours := toolchain.cache_folder() / "etcd") / "bin", version="3.6")
    (ours / "bin/etcd").chmod(0o755)
    (ours / ".installed").touch()

    assert printed_by(toolchain.control_plane() / "etcd") == "etcd 3.6"


@on_linux
def test_a_child_needs_only_the_cache_to_find_a_folders_programs(monkeypatch, download):
    download(*SERVER, *toolchain.NODE_PROGRAMS, "etcd")
    toolchain.settle_kubernetes()
    os.rename("my k8s", "hidden")
    monkeypatch.chdir("/")

    assert printed_by(toolchain.kubelet() / "kubelet") == "kubelet 1.37"
    assert list(toolchain.cache_folder().glob("*/bin")) == [toolchain.control_plane()]


@on_linux
def test_a_wrong_folder_is_refused_with_all_that_it_lacks(download):
    download("kube-apiserver", "kube-scheduler", "kubelet")

    with pytest.raises(toolchain.LabError, match=r"my k8s, .* kube-controller-manager, kubectl\.$"):
        toolchain.control_plane()
    with pytest.raises(toolchain.LabError, match=r"manager, kubectl, kube-proxy\.$"):
        toolchain.kubelet()


@on_linux
def test_a_program_that_cannot_run_is_named_each_time(download):
    download(*SERVER, "etcd")
    Path("my k8s/kube-apiserver").write_text("<Error>NoSuchKey</Error>")

    for _ in range(2):
        with pytest.raises(toolchain.LabError, match="my k8s/kube-apiserver does not run here"):
            toolchain.control_plane()


async def test_the_api_server_has_the_version_that_was_asked_for(lab):
    running = (await lab.admin.request("GET", "/version"))["gitVersion"]

    if isinstance(chosen := toolchain.chosen_kubernetes(), Path):
        command = [chosen / "kube-apiserver", "--version"]
        assert running == subprocess.check_output(command, text=True).split()[-1]
    else:
        assert f"{running}.".startswith(f"v{chosen}.")
