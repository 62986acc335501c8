"""The real CDK CLI, run as the README says, against the lab."""

import asyncio
import os
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from handover.model.action import Outcome
from handover.model.groups import HOOKS
from handover_lab import scenarios, toolchain
from handover_lab.aws import toolkit
from handover_lab.aws.basics import ACCOUNT, REGION
from handover_lab.aws.change_sets import CloudFormation
from tests.commands import handover

ROOT = Path(__file__).parents[2]
# These choose the lab's processor and its scale of time.
FOR_THE_LAB = "-c architecture=x86_64 -c poll_seconds=1 -c propagation_seconds=2"


@pytest.fixture
def cdk(lab, tmp_path):
    shutil.copy(ROOT / "app.py", tmp_path)
    (lines,) = re.findall(r"^```json\n(.*?)^```", (ROOT / "README.md").read_text(), re.M | re.S)
    opening = '"context": {'
    pasted = (ROOT / "cdk.json").read_text().replace(opening, opening + lines)
    (tmp_path / "cdk.json").write_text(pasted.replace('"general"', '"workers"'))
    toolkit.bootstrap(lab)
    lab.account.apis["cloudformation"] = CloudFormation(lab, tmp_path / "lambda")
    path = os.pathsep.join(map(str, [Path(sys.executable).parent, toolchain.node(), os.defpath]))
    variables = {"PATH": path, "CDK_HOME": str(tmp_path / "home"), "NO_COLOR": "1"}

    async def run(command, **more):
        process = await asyncio.create_subprocess_exec(
            await asyncio.to_thread(toolchain.cdk), *shlex.split(command)[1:], "--no-notices",
            cwd=tmp_path, env=os.environ | lab.environment() | variables | more,
            stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT,
        )  # fmt: skip
        try:
            printed = (await asyncio.wait_for(process.communicate(), 300))[0].decode()
        finally:
            if process.returncode is None:
                process.kill()
        assert process.returncode == 0, printed
        return printed

    return run


def deploy_command():
    (command,) = re.findall(r"^cdk deploy\b[^#\n]*", (ROOT / "README.md").read_text(), re.M)
    return f"{command} {FOR_THE_LAB} --require-approval never"


@pytest.mark.long
async def test_the_readmes_command_deploys_the_stack(lab, cdk):
    printed = await cdk(deploy_command())

    assert "NodeHandover.RollbackAlarm = " in printed
    assert (set(lab.group.hooks), lab.endpoint.denied) == (set(HOOKS.values()), [])


@pytest.mark.soak
async def test_bootstrap_deploy_replace_a_node_change_a_setting_and_destroy(lab, cdk):
    deploy = deploy_command()
    await cdk(f"cdk bootstrap aws://{ACCOUNT}/{REGION} --no-execute")
    del lab.account.apis["cloudformation"].records["CDKToolkit"]
    old, _ = await lab.start_nodes(2)
    await scenarios.attached_web(lab, 4)

    printed = await cdk(deploy, CDK_VALIDATION="true")
    assert "RollbackAlarm" in printed
    # The CLI gives its notice of unset feature flags only after `synth`.
    printed += await cdk("cdk synth --app cdk.out --ci=false")
    assert not re.search("feature flag|(?<!Spot Instance Interruption )warning", printed, re.I)
    hooks = dict(lab.group.hooks)

    lab.terminate(old)
    await lab.settled()
    assert [hook.result for hook in lab.autoscaling.actions] == ["CONTINUE"] * 2
    (action,) = (await handover(lab, "status", old.instance_id, "--json")).json["actions"]
    assert action["outcome"] == Outcome.DRAINED

    await cdk(f"{deploy} -c on_launch_timeout=continue")
    assert lab.group.hooks["node-handover-launch"] is hooks["node-handover-launch"]
    assert hooks["node-handover-launch"].default_result == "CONTINUE"
    assert lab.endpoint.denied == []

    await cdk("cdk destroy --force")
    assert (lab.group.hooks, await lab.admin.get("clusterroles", "node-handover")) == ({}, {})
