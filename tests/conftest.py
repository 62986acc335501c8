import gc
import os

import pytest

from handover_lab import toolchain
from tests import forking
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

# CDK takes ten seconds to load its template checker. One soak test turns it back on.
os.environ["CDK_VALIDATION"] = "false"
# By default, Python would search the SDKs' millions of objects for garbage again and again.
gc.set_threshold(50_000, 20, 20)

# These need the namespaces that `make test-nodes` gives them.
collect_ignore = ["nodes"]

# A test gets the marker of each of these fixtures that it uses, directly or through another.
MARKERS = {"plane": "lab", "nodejs": "nodejs"}


def pytest_configure():
    try:
        toolchain.settle_kubernetes()
    except toolchain.LabError as error:
        raise pytest.UsageError(str(error)) from None


def pytest_report_header():
    if reason := toolchain.unsupported():
        return f"{reason} Only the tests that do not need it will run."
    return None


# This must run before -m reads the markers, and before xdist reads the groups.
@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    reason = toolchain.unsupported()
    for item in items:
        for fixture in MARKERS.keys() & item.fixturenames:
            item.add_marker(MARKERS[fixture])
        markers = {marker.name for marker in item.iter_markers()}
        if "nodejs" in markers:
            # Each worker that takes one has to load CDK and build the bundle, so one does.
            item.add_marker(pytest.mark.xdist_group("nodejs"))
        if reason and markers & set(MARKERS.values()):
            item.add_marker(pytest.mark.skip(reason=reason))
    items.sort(key=lambda item: not item.get_closest_marker("long"))


def pytest_collection_finish():
    gc.freeze()


@pytest.fixture(scope="session")
def nodejs():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", str(toolchain.node()), prepend=os.pathsep)
        yield


@pytest.fixture(scope="session")
def forked_workers():
    from handover_lab.aws import serverless

    def start(function, script):
        return forking.Forked.start(
            script, function.environment, function.interpreter, function.code_path, merges=True
        )

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(serverless, "start_runtime", start)
        yield
    forking.stop_servers()


@pytest.fixture(scope="session")
def plane(forked_workers):
    """Each of pytest's workers has one. A lab empties it before use."""
    from handover_lab.cluster.control_plane import ControlPlane

    with ControlPlane() as started:
        yield started


@pytest.fixture
async def lab(plane):
    from handover_lab.lab import Lab

    async with Lab(plane) as started:
        yield started
        show_logs(started)
