"""Runs the installed `handover` entry point."""

import asyncio
import json
import os
import sys
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from handover.settings import Wiring
from handover_cdk.deployment import DEFAULT_STACK, OUTPUT_DESCRIPTION, Deployment
from handover_lab.aws.basics import CLUSTER, NODE_ROLE, arn
from tests.forking import Forked

HANDOVER = str(Path(sys.executable).with_name("handover"))


@dataclass
class Finished:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


async def handover(lab, *arguments, stdin=b"", **variables):
    """It runs with no more rights than `handover policy` and `handover rbac` give.

    A variable that is set to None is removed.
    """
    role = lab and await _least_role(lab, arguments)
    environment = os.environ | (lab.environment(role) if lab else {}) | variables
    environment = {name: value for name, value in environment.items() if value is not None}
    command, pipe = [HANDOVER, *map(str, arguments)], asyncio.subprocess.PIPE
    if lab:
        process = await Forked.start(command, environment)
    else:
        process = await asyncio.create_subprocess_exec(
            *command, stdin=pipe, stdout=pipe, stderr=pipe, env=environment
        )
    try:
        out, err = await asyncio.wait_for(process.communicate(stdin), 240)
    except TimeoutError:
        process.kill()
        raise
    assert b"Traceback" not in err, err.decode()
    # A command goes on without some reads, so a denial need not show in its result.
    denied = (
        {call.action for call in lab.endpoint.denied if call.role == role.name} if lab else set()
    )
    # With --cluster a command asks for other stacks too, and the role may read only its own.
    assert not denied - {"cloudformation:DescribeStacks"}
    return Finished(process.returncode, out.decode(), err.decode())


async def _least_role(lab, arguments):
    from handover_cli import access
    from handover_lab.aws.iam import Role

    if "--local" in arguments:
        return lab.operator
    is_ci = arguments[0] in ("doctor", "refresh", "report", "status")
    holder = access.Role.CI if is_ci else access.Role.OPERATOR
    objects = access.cluster_role(holder, "commands")
    await lab.admin.create(*objects, tolerate=(409,))
    stack = dict(pairwise(arguments)).get("--stack", DEFAULT_STACK).partition("/")[0]
    templates = sorted({group.template_id for group in lab.autoscaling.groups.values()})
    policy = access.iam_policy(holder, _deployment_in(lab), stack, [NODE_ROLE], templates)
    groups = [objects[0]["metadata"]["name"]]
    return lab.iam.add(Role(f"command-{holder}", policy["Statement"], groups))


def _deployment_in(lab):
    """Before the first deployment, only the cluster's name and the account are known."""
    for output in lab.stacks.outputs.get(DEFAULT_STACK, ()):
        if output.get("Description") == OUTPUT_DESCRIPTION:
            return Deployment.model_validate_json(output["OutputValue"])
    wiring = dict.fromkeys(Wiring.model_fields, "none") | {"arn_template": arn("{}", "")}
    settings = {"cluster_name": CLUSTER, "discover_groups": True}
    return Deployment(settings=settings, wiring=wiring, workers={"sweep": "none"})


def show_logs(lab):
    """pytest shows them only if the test fails."""
    for entry in lab.serverless.logs:
        print(entry["timestamp"][14:23], entry.get("instance_id", "")[-3:], entry["message"])
    print(*(line for line in lab.serverless.output if not line.startswith("{")), sep="\n")
