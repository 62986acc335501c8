"""A refresh under traffic, while the things that Handover depends on misbehave."""

import asyncio
import itertools
import json

import pytest

from handover.model.action import Outcome, Transition
from handover_lab.aws import faults, storage
from handover_lab.aws.basics import Unknowns
from handover_lab.install import Runtime, install
from handover_lab.lab import Lab
from handover_lab.processes import until
from handover_lab.scenarios import SCENARIOS
from tests.commands import show_logs

KILLS = 4


# The simulation has each of these faults alone. This repeats them together, with real processes.
@pytest.mark.soak
async def test_a_refresh_survives_kills_an_api_outage_lost_events_and_throttling(plane, request):
    # These are the opposite of the defaults, under which every other lab test runs.
    async with Lab(plane, Unknowns(False, True, True, True, False)) as lab:
        request.addfinalizer(lambda: show_logs(lab))
        await SCENARIOS["refresh"].set_up(lab)
        await lab.balanced()
        lab.group.warmup_seconds = 2
        handover = await install(lab, runtime=Runtime(timeout=20, workers=3, sweep_seconds=4))
        copies, killed = itertools.cycle([0, 3]), []
        lab.serverless.copies = lambda event: next(copies)

        def kill_mid_step(call):
            function = lab.serverless.functions.get(call.role)
            due = call.operation == "PutItem" and len(lab.endpoint.calls) > 120 * (len(killed) + 1)
            if function and function.busy and due and len(killed) < KILLS:
                killed.append(function.busy[0])
                killed[-1].kill()

        lab.endpoint.faults += [kill_mid_step, faults.throttling(0.3)]

        async def stop_the_api_server_mid_drain():
            await until(
                lambda: any(action.drain.deregistrations for action in handover.actions()),
                "a drain",
                150,
            )
            plane.stop_api_server()
            try:
                down = "waiting for the cluster"
                await until(
                    lambda: any(down in a.reason for a in handover.actions()), "Handover to notice"
                )
                await asyncio.sleep(3)
            finally:
                plane.start_api_server()
                await asyncio.to_thread(plane.wait_until_ready)

        async with lab.traffic() as traffic:
            all_at_once = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 200}
            status, _ = await asyncio.gather(
                lab.refresh(all_at_once, 270), stop_the_api_server_mid_drain()
            )
            await asyncio.sleep(2)

        assert (status, len(killed)) == ("Successful", KILLS)
        assert traffic.failures == []
        assert [(hook.result, hook.timed_out) for hook in lab.autoscaling.actions] == [
            ("CONTINUE", False)
        ] * 6
        assert {action.outcome for action in handover.actions()} == {
            Outcome.LAUNCHED,
            Outcome.DRAINED,
        }
        assert handover.dead_letters() == []


async def test_a_malformed_message_is_dead_lettered_whole_and_spares_its_batch(lab):
    (node,) = await lab.start_nodes(1)
    handover = await install(lab)
    lab.serverless.rules.clear()
    lab.terminate(node, shrink=True)
    await until(lambda: lab.autoscaling.actions, "the hook")
    bad = ['{"broken": "\\u001b[2J %s {x}\n', "[" * 40]
    bodies = [bad[0], json.dumps(lab.autoscaling.actions[0].event), bad[1]]
    batch = {"Records": [{"messageId": str(n), "body": body} for n, body in enumerate(bodies)]}

    result = await lab.serverless.functions[Transition.TERMINATE].invoke(batch)

    assert result.payload == {"batchItemFailures": []}
    assert lab.autoscaling.actions[0].result == "CONTINUE"
    url = handover.record.wiring.dead_letter_queue
    letters = storage.call(
        "sqs", "ReceiveMessage", QueueUrl=url, MaxNumberOfMessages=10, MessageAttributeNames=["All"]
    )["Messages"]
    causes = {m["Body"]: m["MessageAttributes"]["HandoverCause"]["StringValue"] for m in letters}
    assert list(causes) == bad
    assert [entry["cause"] for entry in lab.serverless.logs if "cause" in entry] == list(
        causes.values()
    )

    lab.endpoint.faults.append(faults.outage("sqs"))
    result = await lab.serverless.functions[Transition.TERMINATE].invoke(batch)
    assert result.payload == {"batchItemFailures": [{"itemIdentifier": n} for n in "02"]}
