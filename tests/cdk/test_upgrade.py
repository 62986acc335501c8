"""From the template and bundle of each earlier release, as this repository's history has them."""

import asyncio
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

from handover.model.action import Outcome
from handover_lab import scenarios
from handover_lab.aws.cloudformation import HOOK, Stack
from handover_lab.cluster import manifests
from handover_lab.processes import until
from tests.cdk.conftest import DEFAULTS
from tests.commands import handover

ROOT = Path(__file__).parents[2]
COMMITS = {"0.1.0": "846c9d0", "0.2.0": "f29cfc5", "0.3.0": "65f6104"}


# The simulation carries on from what the older ones have stored.
@pytest.fixture(
    params=[*(pytest.param(old, marks=pytest.mark.soak) for old in ("0.1.0", "0.2.0")), "0.3.0"]
)
def released(request, nodejs, tmp_path):
    commit = COMMITS[request.param]
    archive = subprocess.run(["git", "archive", commit], cwd=ROOT, capture_output=True)
    if archive.returncode:
        pytest.skip(f"This clone lacks commit {commit}: run git fetch --unshallow.")
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=tmp_path, check=True)
    variables = {"PYTHONPATH": "infra:lambdas", "CDK_CONTEXT_JSON": json.dumps(DEFAULTS)}
    subprocess.run([sys.executable, "app.py"], cwd=tmp_path, env=os.environ | variables, check=True)
    assembly = tmp_path / "cdk.out"
    assert not list(assembly.glob("asset.*/handover/model/clock.py")), "this is today's bundle"
    return json.loads((assembly / "NodeHandover.template.json").read_text()), str(assembly)


@pytest.mark.long
async def test_a_drain_that_an_earlier_release_began_is_finished_after_the_update(
    released, lab, synth
):
    await lab.start_nodes(3)
    await scenarios.local_ingress(lab, 3)
    await lab.run(manifests.deployment("api", 3), manifests.budget("api", minAvailable=3))
    stack = Stack(lab)
    await stack.deploy(*released)
    await lab.balanced()
    lab.terminate(leaving := lab.hosts_of("api")[0], shrink=True)
    await until(lambda: "default/api" in str(lab.serverless.logs), "the drain to be held")

    stack.log.clear()
    await stack.deploy(*await asyncio.to_thread(synth))
    (hook,) = lab.autoscaling.actions
    assert hook.result is None
    assert ("Update", "AWS::Lambda::Function") in stack.log
    assert {verb for verb, kind in stack.log if kind == HOOK} <= {"Update"}
    assert [kind for verb, kind in stack.log if verb == "Delete"] == []

    await lab.admin.delete("poddisruptionbudgets", "api", "default")
    await lab.settled(120)
    (action,) = (await handover(lab, "status", leaving.instance_id, "--json")).json["actions"]
    assert (hook.result, action["outcome"]) == ("CONTINUE", Outcome.DRAINED)
