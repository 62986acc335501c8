import pytest

from handover_lab.cluster.control_plane import ControlPlane


@pytest.fixture(scope="session")
def plane(forked_workers):
    with ControlPlane(has_real_nodes=True) as started:
        yield started
