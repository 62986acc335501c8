import os

import pytest

from handover_lab import toolchain
from tests.commands import show_logs

# Nothing that a test starts may find a real account, or send anything anywhere.
for name in [name for name in os.environ if name.startswith("AWS_") and name != "AWS_CA_BUNDLE"]:
    del os.environ[name]
os.environ |= {
    "AWS_ACCESS_KEY_ID": "dummy",
    "AWS_SECRET_ACCESS_KEY": "dummy",
    "AWS_DEFAULT_REGION": "eu-west-1",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:9",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
    "CDK_DISABLE_CLI_TELEMETRY": "true",
    "CDK_NOTICES": "false",
}

# A test gets the marker of each of these fixtures that it uses, directly or through another.
MARKERS = {"plane": "lab", "nodejs": "nodejs"}


def pytest_report_header():
    if reason := toolchain.unsupported():
        return f"{reason} Only the tests that do not need it will run."
    return None


@pytest.hookimpl(tryfirst=True)  # before -m reads the markers, and xdist the groups
def pytest_collection_modifyitems(items):
    reason = toolchain.unsupported()
    for item in items:
        for fixture in MARKERS.keys() & item.fixturenames:
            item.add_marker(MARKERS[fixture])
        markers = {marker.name for marker in item.iter_markers()}
        if "nodejs" in markers:
            # One worker takes them all, so that CDK loads and the bundle is built only once.
            item.add_marker(pytest.mark.xdist_group("nodejs"))
        if reason and markers & set(MARKERS.values()):
            item.add_marker(pytest.mark.skip(reason=reason))
    items.sort(key=lambda item: not item.get_closest_marker("long"))


@pytest.fixture(scope="session")
def nodejs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(toolchain.node()), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def plane():
    """One for each worker. A lab empties it before use."""
    from handover_lab.cluster.control_plane import ControlPlane

    with ControlPlane() as started:
        yield started


@pytest.fixture
async def lab(plane):
    from handover_lab.lab import Lab

    async with Lab(plane) as started:
        yield started
        show_logs(started)
