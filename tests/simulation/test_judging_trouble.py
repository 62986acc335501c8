"""The checks of promises 11 and 12, and of the invariants, can fail. Each test plays Handover."""

import pytest

from handover.model.action import Action, Outcome, Phase, Transition
from handover.names import LAUNCH_HOOK, TERMINATE_HOOK
from tests.simulation.exemptions import EVERYTHING, Waiver
from tests.simulation.exhaustion import play
from tests.simulation.helpers import vault
from tests.simulation.promises import Broken
from tests.simulation.workers import Process
from tests.simulation.world import World


def idle_world(**settings):
    settings = {"on_drain_timeout": "terminate"} | settings
    world = World(
        apps=[vault()], tick=5, drain_timeout_seconds=300, spot_interruptions=True, **settings
    )
    world.sweeps, world.queues.deliveries = False, lambda body: []
    world.run_until(lambda: world.hosts_of("vault") and world.cluster.count_serving("web") == 4)
    return world


def leaving(down=(), seconds=320, **settings):
    world = idle_world(**settings)
    world.terminate(instance_id := world.hosts_of("vault")[0])
    world.run_until(lambda: world.hook(instance_id))
    world.down = set(down)
    world.run(seconds)
    return world, instance_id


def complete(world, instance_id, hook=TERMINATE_HOOK, result="CONTINUE"):
    Process(world).call(
        "autoscaling", "CompleteLifecycleAction", AutoScalingGroupName="workers",
        LifecycleHookName=hook, InstanceId=instance_id, LifecycleActionResult=result,
    )  # fmt: skip


def delete_vault(world):
    name = world.cluster.serving("vault")[0]["metadata"]["name"]
    path = f"/api/v1/namespaces/shop/pods/{name}"
    Process(world).request("DELETE", path, body={"gracePeriodSeconds": 30})


def record(world, instance_id, outcome, transition=Transition.TERMINATE, **changes):
    began = world.now - 400
    action = Action(
        instance_id=instance_id, sequence=1, transition=transition, group="workers",
        wait_state="", started_at=began, phase=Phase.DONE, phase_started_at=began,
        outcome=outcome, ended_at=world.now,
    )  # fmt: skip
    Process(world).services.state.save(action.but(**changes))


def test_a_budget_may_not_be_overridden_for_time_without_the_table():
    delete_vault(leaving()[0])
    with pytest.raises(Broken, match=r"11: vault.* was deleted .* lost to an outage"):
        delete_vault(leaving({"dynamodb"})[0])


def test_a_hook_may_not_run_out_on_pods_that_were_never_stopped(monkeypatch):
    monkeypatch.setattr("handover.decide.timing.LAST_CALL_SHARE", 0)
    monkeypatch.setattr("handover.decide.escalation.EVICT_WITHOUT_HEARTBEATS", 2)
    with pytest.raises(Broken, match=r"11: .* pods not stopped"):
        play("forced-drain/autoscaling/40/late")


def test_messages_may_not_pile_up_in_an_outage():
    world, _ = leaving({"dynamodb"}, seconds=0)
    world.queues.deliveries = lambda body: [900] * 20
    world.send("{}")
    with pytest.raises(Broken, match="11: an outage left 20 messages"):
        world.run(320)


def test_calls_may_not_multiply_in_an_outage():
    world, _ = leaving({"dynamodb"}, seconds=10)
    process = Process(world)
    for _ in range(300):
        process.call("autoscaling", "DescribeAutoScalingGroups", AutoScalingGroupNames=["workers"])
    with pytest.raises(Broken, match=r"11: .* calls a minute to autoscaling"):
        world.run(320)


@pytest.mark.parametrize(
    ("acts", "fact"),
    [
        ((), "Handover did not end its hook"),
        (("complete",), "pod .* was still there"),
        (("delete", "complete"), "a pod was deleted by force"),
        (("die", "complete"), "it died with pods on it"),
    ],
)
def test_drained_has_to_be_true(acts, fact):
    world, instance_id = leaving()
    world.promises.stops_at_first = False  # Letting it go like this breaks promise 3 first.
    if "delete" in acts:
        delete_vault(world)
    if "die" in acts:
        world.ec2.power(instance_id, "stopped")
    if "complete" in acts:
        complete(world, instance_id)
    world.promises.stops_at_first = True
    with pytest.raises(Broken, match=f"12: .* recorded as Drained, but {fact}"):
        record(world, instance_id, Outcome.DRAINED)


@pytest.mark.parametrize(
    ("retains", "true", "untrue"),
    [(True, Outcome.RETAINED, Outcome.FORCED), (False, Outcome.FORCED, Outcome.RETAINED)],
)
def test_an_abandoned_drain_is_recorded_as_what_aws_did(retains, true, untrue):
    world, instance_id = leaving(on_drain_timeout="retain")
    world.group.retains = retains
    world.promises.exemptions.grant(EVERYTHING, instance=instance_id)
    world.promises.exemptions.grant(Waiver.BUDGET, app="vault")
    world.promises.deadlines.cannot_be_kept = lambda instance_id: not retains
    complete(world, instance_id, result="ABANDON")
    world.run(10)

    record(world, instance_id, true)
    with pytest.raises(Broken, match=f"12: .* recorded as {untrue}"):
        record(world, instance_id, untrue, sequence=2)


def test_a_retained_node_keeps_its_budgets_until_someone_terminates_it():
    world, instance_id = leaving(on_drain_timeout="retain")
    world.group.retains = True
    with pytest.raises(Broken, match=r"5: vault.* was deleted"):
        delete_vault(world)

    world, instance_id = leaving(on_drain_timeout="retain")
    world.group.retains = True
    complete(world, instance_id, result="ABANDON")
    world.run(10)
    world.terminate(instance_id, shrink=False)
    world.run_until(lambda: not world.hook(instance_id).result)
    delete_vault(world)


def test_launched_has_to_be_true():
    world = idle_world()
    world.image["joins"] = False
    world.promises.exemptions.grant(Waiver.FITNESS, instance=(new := world.launch()))
    world.run(30)
    complete(world, new, LAUNCH_HOOK)
    with pytest.raises(Broken, match=r"12: .* let in before it was Ready"):
        record(world, new, Outcome.LAUNCHED, Transition.LAUNCH)


def test_a_spot_drain_may_not_claim_what_did_not_happen():
    world = idle_world()
    world.ec2.warn_of_interruption(doomed := world.in_service()[0])
    with pytest.raises(Broken, match=r"12: .* was never stopped"):
        record(world, doomed, Outcome.INTERRUPTED, reason="drained ahead of a Spot interruption")


@pytest.mark.parametrize(
    ("changes", "invariant"),
    [
        ({}, "an action that is done has an outcome"),
        ({"phase": Phase.JOIN}, "it has an end time exactly when it is done"),
        ({"phase": Phase.JOIN, "ended_at": None, "forced_at": 1}, "it is never forced while"),
    ],
)
def test_a_save_that_breaks_an_invariant_fails_the_run(changes, invariant):
    with pytest.raises(AssertionError, match=f"invariant: {invariant}"):
        record(idle_world(), "i-1", None, Transition.LAUNCH, **changes)
