"""The commands that one reaches for when a node is stuck, through the installed entry point."""

import asyncio
import json
import os
import re
import signal
import subprocess

import pytest

from handover.names import BYPASS_TAG, LAUNCH_HOOK
from handover_lab.aws import faults, storage
from handover_lab.aws.basics import AwsError
from handover_lab.cluster import manifests
from handover_lab.cluster.admin import is_deleting
from handover_lab.install import install
from handover_lab.playground import stick_a_node
from handover_lab.processes import until
from tests.commands import HANDOVER, handover

BLOCKER = "waiting for PodDisruptionBudget default/api: needs 2 healthy, has 2"


def writes(lab):
    reads = ("Describe", "Get", "Query", "Receive", "ChangeMessageVisibility")
    return [
        c.operation
        for c in lab.endpoint.calls
        if c.role.startswith("command-") and not c.operation.startswith(reads)
    ]


@pytest.mark.long
async def test_debugging_a_stuck_node(lab):
    installed, stuck = await stick_a_node(lab)
    instance_id, event = (
        stuck.instance_id,
        json.dumps(lab.group.members[stuck.instance_id].actions[0].event),
    )

    status = await handover(lab, "status")
    assert all(
        text in status.out
        for text in (instance_id, "drain", BLOCKER, "can wait", "Dead letters: 1")
    )

    (other,) = [machine for machine in lab.hosts_of("api") if machine is not stuck]
    # The node needs an ingress pod, wherever the scheduler put the others.
    local = manifests.pod("ingress", nodeName=other.name)
    local["metadata"]["name"] = "ingress-here"
    await lab.run(local)
    plan = (await handover(lab, "plan", other.name, "--json")).json
    whens = {item["what"].partition("-")[0]: item["when"] for item in plan["items"]}
    assert (whens["target group web"], whens["target group ingress"]) == (
        "before the hook",
        "first",
    )
    assert (whens["pod default/web"], whens["pod default/ingress"]) == (
        "while targets drain",
        "once drained",
    )
    assert [item["note"] for item in plan["items"] if item["blocked"]] == [BLOCKER]
    assert (plan["least_seconds"], plan["most_seconds"]) == (2 + 3 + 1, 2 + 3 + 11)
    assert BLOCKER in (await handover(lab, "plan", instance_id)).out

    for preview in (
        await handover(lab, "replay", stdin=event.encode()),
        await handover(lab, "replay", "--instance", instance_id),
    ):
        assert "would try to evict pod default/api" in preview.out
        assert BLOCKER in preview.out
    declined = await handover(lab, "replay", "--instance", instance_id, "--apply", stdin=b"n\n")
    assert (declined.code, writes(lab)) == (2, [])
    assert not any(map(is_deleting, lab.pods.all()))

    wiring = installed.record.wiring
    storage.call("sqs", "SendMessage", QueueUrl=wiring.dead_letter_queue, MessageBody=event)
    malformed, good = (await handover(lab, "replay", "--dead-letters", "--json")).json
    assert malformed["cause"] == "malformed: detail: an EventBridge event needs an object here"
    lab.endpoint.faults.append(
        lambda call: (
            AwsError("AccessDenied", "no", 403)
            if (call.role, call.operation) == ("command-operator", "SendMessage")
            else None
        )
    )
    assert (await handover(lab, "replay", "--dead-letters", "--apply", "-y")).code == 2
    assert len(installed.dead_letters()) == 2, "nothing is deleted unless it was re-sent"
    lab.endpoint.faults.clear()
    assert (
        await handover(lab, "replay", "--dead-letters", "--id", good["source"], "--apply", "-y")
    ).code == 0
    assert installed.dead_letters() == [malformed["body"]]

    # With the Lambdas unable to work, only the local step can be what evicts the pod.
    lab.endpoint.faults.append(
        lambda call: None if call.role == "operator" else AwsError("Down", "down")
    )
    await lab.admin.patch("poddisruptionbudgets", "api", {"spec": {"minAvailable": 1}})
    await until(
        lambda: installed.actions(instance_id)[0].chain.leased_until < lab.elb.clock(), "the lease"
    )
    local = await handover(lab, "replay", "--instance", instance_id, "--local", stdin=b"y\n")
    assert "done: evict pod default/api" in local.err
    lab.endpoint.faults.clear()

    await lab.settled()
    await until(lambda: not installed.actions(instance_id)[0].is_open, "the action to close")
    after = await handover(lab, "status", instance_id)
    assert BLOCKER in after.out
    assert "Drained: targets, pods and volumes have left" in after.out


async def test_the_exits_work_with_lambdas_table_and_cluster_all_down(lab):
    first, second, third = await lab.start_nodes(3)
    await install(lab)
    lab.serverless.rules.clear()
    lab.eks.exists = False
    lab.endpoint.faults.append(faults.outage("dynamodb", "sqs", "lambda"))
    lab.terminate(first, second, shrink=True)
    await until(lambda: len(lab.autoscaling.actions) == 2, "the hooks")

    def results():
        return [action.result for action in lab.autoscaling.actions]

    assert "pass --yes" in (await handover(lab, "release", "--all")).err
    assert "no hook holds it" in (await handover(lab, "release", third.instance_id, "-y")).err
    assert results() == [None, None]
    released = await handover(lab, "release", first.instance_id, stdin=b"y\n")
    assert "goes on without being drained" in released.err
    assert results() == ["CONTINUE", None]
    assert (await handover(lab, "release", "--all", "-y", "--json")).json == {
        "instances": {second.instance_id: "released"}
    }

    lab.group.desired += 1
    await until(lambda: len(results()) == 3, "a launch hook")
    assert (await handover(lab, "bypass", "on", "-y")).code == 0
    assert (lab.group.tags[BYPASS_TAG], results()[2]) == ("true", "CONTINUE")
    lab.group.desired += 1
    await until(lambda: len(results()) == 4, "another launch hook")
    lab.autoscaling.actions[3].heartbeat_at -= 300
    await lab.settled()
    assert (lab.autoscaling.actions[3].timed_out, results()[3]) == (True, "CONTINUE")

    assert (await handover(lab, "bypass", "off", "-y")).code == 0
    assert BYPASS_TAG not in lab.group.tags
    assert (
        lab.group.hooks[LAUNCH_HOOK].default_result,
        lab.group.hooks[LAUNCH_HOOK].heartbeat,
    ) == ("ABANDON", 1800)


async def test_refresh_checks_first_then_launches_first_and_follows_to_the_end(lab):
    (old,) = await lab.start_nodes(1)
    await install(lab, recovery_timeout_seconds=5)
    lab.group.tags[BYPASS_TAG] = "true"
    refused = await handover(lab, "refresh", "workers", "-y")
    assert ("Bypass is on" in refused.err, refused.code, lab.group.refreshes) == (True, 2, [])
    del lab.group.tags[BYPASS_TAG]

    done = await handover(lab, "refresh", "workers", "--template-version", "8", "-y", "--json")
    assert (done.code, done.json["status"]) == (0, "Successful")
    assert old.instance_id not in lab.group.members
    (refresh,) = lab.group.refreshes
    assert refresh.preferences == {
        "MinHealthyPercentage": 100,
        "MaxHealthyPercentage": 110,
        "AlarmSpecification": {"Alarms": ["node-handover-rollback"]},
        "AutoRollback": True,
        "BakeTime": 5 + 24,  # With nothing to drain, this is the recovery timeout and the margin.
    }
    assert refresh.desired_configuration["LaunchTemplate"]["Version"] == "8"

    lab.group.template_version, lab.group.launches_suspended = "$Latest", True
    following = asyncio.create_task(handover(lab, "refresh", "workers", "-y"))
    await until(lambda: lab.group.refresh, "the second refresh")
    assert lab.group.refresh.preferences["AutoRollback"] is False
    lab.group.refresh.status = "Failed"
    assert (await following).code == 1


def heed_ctrl_c():
    """A test run in the background ignores it, and so would its children."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}


@pytest.fixture
def script():
    """It gives what a kept lab prints for another terminal, while that lab runs."""
    with subprocess.Popen([HANDOVER, "demo", "--keep"], stdout=subprocess.PIPE, text=True) as kept:
        try:
            printed = ""
            while "Ctrl-C" not in printed:
                printed += next(kept.stdout)
            yield printed
        finally:
            os.kill(kept.pid, signal.SIGINT)


@pytest.mark.lab
@pytest.mark.long
@pytest.mark.soak
def test_a_kept_lab_prints_an_environment_that_works(script):
    watch = ["sh", "-c", f"{script}\nexec {HANDOVER} status --watch --json"]
    with subprocess.Popen(watch, preexec_fn=heed_ctrl_c, **PIPES) as watching:
        try:
            readings = [json.loads(watching.stdout.readline()) for _ in range(2)]
        finally:
            watching.send_signal(signal.SIGINT)
        _, complaints = watching.communicate()
    budgets = subprocess.run(["sh", "-c", f"{script}\nkubectl get pdb api"], **PIPES)

    assert (complaints, budgets.returncode) == ("", 0)
    assert {action["reason"] for reading in readings for action in reading["actions"]} == {BLOCKER}


@pytest.mark.lab
@pytest.mark.soak
def test_the_refresh_that_a_kept_lab_suggests_fails_no_request(script):
    (suggested,) = re.findall(r"handover (refresh search .*)", script)
    roll = f"{script}\n{HANDOVER} {suggested} --yes >&2 && kubectl get pods -l app=search"
    pods = subprocess.run(["sh", "-c", roll], timeout=300, check=True, **PIPES)

    assert re.search(r"Probe: 0 of \d+ requests failed", pods.stderr)
    assert pods.stdout.count(" 1/1 ") == 2
