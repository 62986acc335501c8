"""Terminations that go wrong, in virtual time and at the real default timings."""

from itertools import pairwise

import pytest

from handover.model.action import Outcome, Phase
from handover.names import BYPASS_TAG, EXCLUSION_LABEL, SURGE_ANNOTATION
from tests.simulation.cluster import App, app_of, set_ready
from tests.simulation.world import World


def vault():
    return App("vault", 1, min_available=1)


def leave(world, app):
    instance_id = world.hosts_of(app)[0]
    world.terminate(instance_id)
    world.run_until(lambda: world.action(instance_id))
    return instance_id


def duration(world, instance_id):
    return world.hook(instance_id).ended_at - world.hook(instance_id).started_at


def test_a_budget_can_block_for_forty_minutes_under_a_five_minute_heartbeat():
    world = World(apps=[app := vault()])
    stuck = leave(world, "vault")
    world.run(40 * 60)

    assert world.hook(stuck).hook.heartbeat == 300
    assert world.hook(stuck).result is None
    assert (
        world.action(stuck).reason
        == "waiting for PodDisruptionBudget shop/vault: needs 1 healthy, has 1"
    )
    beats = [at for at, _, operation, _ in world.calls if operation.endswith("Heartbeat")]
    assert max(later - earlier for earlier, later in pairwise(beats)) <= 100
    assert len(beats) < 150, "a long wait backs off"

    app.min_available = 0
    world.settle()
    assert world.action(stuck).outcome is Outcome.DRAINED
    assert world.count("BlockedSeconds") == pytest.approx(40 * 60, rel=0.05)


def test_one_blocked_pod_holds_up_neither_other_pods_nor_other_nodes():
    world = World(nodes=4, apps=[vault()])
    stuck = leave(world, "vault")
    world.terminate(other := world.in_service()[0])
    world.run(200)

    assert [app_of(pod) for pod in world.cluster.pods_on(world.action(stuck).node)] == ["vault"]
    assert world.action(other).outcome is Outcome.DRAINED


@pytest.mark.parametrize(("stops", "status"), [(True, "Cancelling"), (False, "InProgress")])
def test_at_half_time_a_blocked_drain_raises_the_alarm_and_stops_the_refresh(stops, status):
    world = World(apps=[vault()], drain_timeout_seconds=600, stop_refresh_on_failure=stops)
    stuck = world.hosts_of("vault")[0]
    refresh = world.refresh()
    world.run_until(lambda: world.action(stuck))

    world.run(295)
    assert (world.count("BlockedDrain"), refresh.status) == (0, "InProgress")
    world.run(10)
    assert (world.count("BlockedDrain"), refresh.status) == (1, status)
    world.run(200)
    assert world.count("BlockedDrain") == 1


@pytest.mark.parametrize("policy", ["terminate", "retain"])
def test_the_deadline_policy_applies_to_one_node_at_a_time(policy):
    world = World(
        nodes=4,
        apps=[App("vault", 2, min_available=2)],
        drain_timeout_seconds=300,
        on_drain_timeout=policy,
    )
    world.group.retains = True
    stuck = world.hosts_of("vault")
    world.terminate(*stuck)
    world.settle()

    first, second = sorted(map(world.action, stuck), key=lambda action: action.ended_at)
    assert first.ended_at >= first.started_at + 300
    assert (second.forced_at or second.ended_at) >= first.ended_at + 60
    assert any(f"behind {first.instance_id}" in entry.text for entry in second.timeline)
    for action in (first, second):
        assert "PodDisruptionBudget shop/vault" in action.reason
        assert action.outcome is (Outcome.FORCED if policy == "terminate" else Outcome.RETAINED)
    retained = [member.id for member in world.group.having("Terminating:Retained")]
    assert retained == (stuck if policy == "retain" else [])


def test_a_forced_pod_gets_its_whole_grace_period():
    slow = App("vault", 1, 1, stop_seconds=100, spec={"terminationGracePeriodSeconds": 120})
    world = World(apps=[slow], drain_timeout_seconds=200)
    stuck = leave(world, "vault")
    world.settle()

    assert 300 <= duration(world, stuck) <= 315


def test_a_finalizer_delays_a_drain_by_a_minute_and_is_named():
    world = World(apps=[App("job", 1, metadata={"finalizers": ["example.com/keep"]})])
    world.leftovers_expected = True
    leaving = leave(world, "job")
    world.settle()

    assert 90 <= duration(world, leaving) <= 110
    assert any(
        "job-" in text and "finalizer example.com/keep" in text
        for text in world.action(leaving).warnings
    )


def test_a_dead_kubelet_is_not_given_its_pods_grace_periods():
    world = World(apps=[App("slow", 1, spec={"terminationGracePeriodSeconds": 3000})])
    world.leftovers_expected = True
    set_ready(world.node_of(world.hosts_of("slow")[0]), "Unknown")
    leaving = leave(world, "slow")
    world.settle()

    assert duration(world, leaving) < 240
    assert world.action(leaving).outcome is Outcome.DRAINED
    assert any("slow-" in text and "its kubelet" in text for text in world.action(leaving).warnings)


def test_pods_that_keep_getting_past_the_cordon_do_not_make_the_drain_loop():
    world = World(apps=[sticky := App("sticky", 1, spec={"tolerations": [{"operator": "Exists"}]})])
    world.leftovers_expected = True
    sticky.pinned_to = world.cluster.serving("sticky")[0]["spec"]["nodeName"]
    leaving = leave(world, "sticky")
    world.settle()

    assert duration(world, leaving) < 120
    assert world.action(leaving).outcome is Outcome.DRAINED
    assert any("keep arriving" in text for text in world.action(leaving).warnings)


@pytest.mark.parametrize(("detach_seconds", "least", "most"), [(100, 100, 140), (10**6, 300, 350)])
def test_volumes_detach_before_the_hook_completes_but_not_at_any_price(detach_seconds, least, most):
    world = World()
    world.cluster.detach_seconds, world.leftovers_expected = detach_seconds, detach_seconds > 300
    leaving = leave(world, "store")
    world.run(80)
    assert world.action(leaving).reason.startswith("waiting for volume store-")
    world.settle()

    assert least <= duration(world, leaving) <= most


@pytest.mark.parametrize("shrink", [False, True])
def test_the_old_node_waits_for_its_replacement_unless_the_group_is_scaling_in(shrink):
    world = World()
    world.image["ready_seconds"] = 200
    world.terminate(leaving := world.in_service()[0], shrink=shrink)
    world.run(150)

    assert world.action(leaving).phase is (Phase.DONE if shrink else Phase.REPLACEMENT)
    assert shrink or world.action(leaving).reason.endswith("group workers has 2 of 3 in service")
    world.settle()
    assert world.action(leaving).outcome is Outcome.DRAINED


def test_the_wait_for_a_replacement_ends_at_a_third_of_the_timeout():
    world = World(drain_timeout_seconds=600)
    world.image["joins"] = False
    world.terminate(leaving := world.in_service()[0], shrink=False)
    world.run(300)

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert duration(world, leaving) >= 200


def test_nothing_is_held_back_where_no_replacement_can_come():
    world = World(nodes=2)
    world.cluster.apps["web"].min_available = 0
    world.terminate(*(everyone := world.in_service()))
    world.settle(seconds=150)

    warnings = [text for leaving in everyone for text in world.action(leaving).warnings]
    assert {world.action(leaving).outcome for leaving in everyone} == {Outcome.DRAINED}
    assert "target group ingress loses its last healthy target" in warnings


def test_both_pods_of_a_local_service_on_one_node_move_one_by_one():
    world = World(nodes=1)
    (crowded,) = world.in_service()
    world.terminate(crowded, shrink=False)

    def serves():
        routed = world.elb.routable(world.ingress)
        assert any(world.passes_check(world.ingress, target.id) for target in routed)
        return crowded not in world.group.members

    world.run_until(serves, 400)
    assert world.action(crowded).outcome is Outcome.DRAINED


def single_ingress(**settings):
    annotations = {"annotations": {SURGE_ANNOTATION: "true"}}
    return World(apps=[App("ingress", 1, metadata=annotations)], **settings)


def test_the_only_pod_of_a_local_service_is_evicted_first_with_a_warning():
    world = single_ingress()
    leaving = leave(world, "ingress")
    world.settle()

    done = [entry["message"] for entry in world.logs if entry["message"].startswith("done: ")]
    assert "evict pod shop/ingress" in done[1]
    assert "exclusion label" in done[2]
    warnings = " ".join(world.action(leaving).warnings)
    assert "is the only one behind target group ingress" in warnings
    assert "cannot surge: the surge setting is off" in warnings


def test_the_only_pod_keeps_its_traffic_while_a_budget_forbids_its_eviction():
    world = World(apps=[App("ingress", 1, min_available=1)])
    leaving = leave(world, "ingress")
    world.run(300)

    assert world.elb.states(world.ingress, leaving) == {"healthy"}
    assert "PodDisruptionBudget shop/ingress" in world.action(leaving).reason


def test_the_wait_for_a_surged_pod_is_bounded():
    world = single_ingress(surge=True, drain_timeout_seconds=600)
    world.cluster.apps["ingress"].start_seconds = 10**6
    leaving = leave(world, "ingress")
    world.settle()

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert 200 <= duration(world, leaving) <= 300


def test_a_surge_is_undone_when_the_node_is_retained():
    world = single_ingress(surge=True, drain_timeout_seconds=300, on_drain_timeout="retain")
    world.group.retains = True
    (pod,) = world.cluster.serving("ingress")
    world.cluster.apps["ingress"].min_available, world.promises.gave_way = 5, True
    leave(world, "ingress")
    assert "pod-template-hash" not in pod["metadata"]["labels"]
    world.settle()

    assert pod["metadata"]["labels"]["pod-template-hash"] == "abc"
    assert list(pod["metadata"]["annotations"]) == [SURGE_ANNOTATION]


def deregistrations(world, group):
    calls = (call for call in world.calls if call[2] == "DeregisterTargets")
    return [at for at, _, _, parameters in calls if parameters["TargetGroupArn"] == group.arn]


def test_handover_deregisters_from_a_controllers_group_only_if_the_controller_does_not():
    world = World(nodes=4)
    leave(world, "web")
    world.settle()
    assert deregistrations(world, world.mesh) == []

    world.controller_paused = True
    leave(world, "web")
    world.settle()
    assert len(deregistrations(world, world.mesh)) == 1


def test_a_target_that_is_registered_again_from_a_stale_cache_drains_again():
    world = World()
    leaving = leave(world, "ingress")
    world.run(6)
    assert world.elb.states(world.ingress, leaving) == {"draining"}
    world.elb.register(world.ingress, leaving)
    world.settle()

    (again,) = deregistrations(world, world.ingress)
    assert world.hook(leaving).ended_at >= again + world.settings.propagation_seconds


def test_unhealthy_draining_is_neither_gone_nor_deregistered():
    world = World()
    world.controller_paused = world.ingress.keeps_unhealthy_connections = True
    (podless,) = set(world.in_service()) - set(world.hosts_of("ingress"))
    assert world.elb.states(world.ingress, podless) == {"unhealthy.draining"}
    world.terminate(podless)
    world.settle()

    assert len(deregistrations(world, world.ingress)) == 1


def test_an_nlb_gets_two_minutes_of_propagation_by_default():
    world = World(propagation_seconds=None)
    world.ingress.lag = 120
    leaving = leave(world, "ingress")
    world.settle()

    assert 120 <= duration(world, leaving) <= 150


def test_a_dead_instance_is_deregistered_and_let_go_at_once_even_with_the_cluster_down():
    world = World(apps=[vault()])
    world.promises.gave_way, world.down, world.controller_paused = True, {"cluster"}, True
    world.ec2.power(dead := world.hosts_of("vault")[0], "stopped")
    world.run(20)

    assert duration(world, dead) <= 2
    assert world.elb.states(world.mesh, dead) <= {"draining"}


def test_with_the_cluster_down_the_aws_half_still_runs():
    world = World(drain_timeout_seconds=400)
    world.down, world.controller_paused = {"cluster"}, True
    leaving = leave(world, "web")
    world.run(390)
    assert world.action(leaving).reason.startswith("waiting for the cluster")
    assert (world.count("BlockedDrain"), deregistrations(world, world.mesh)) == (1, [])
    world.settle()

    assert world.action(leaving).outcome is Outcome.FORCED
    assert world.hook(leaving).ended_at >= deregistrations(world, world.mesh)[0] + 12


@pytest.mark.parametrize("service", ["dynamodb", "elbv2", "resourcegroupstaggingapi", "cluster"])
def test_an_outage_longer_than_the_heartbeat_timeout_is_waited_out(service):
    world = World()
    world.down = {service}
    world.terminate(leaving := world.hosts_of("web")[0])
    world.run(700)
    assert world.hook(leaving).result is None
    world.down = set()
    world.settle()

    assert world.action(leaving).outcome is Outcome.DRAINED


def test_a_drain_goes_on_through_redeliveries_when_nothing_can_be_sent_to_sqs():
    world = World()
    world.down = {"sqs"}
    leaving = leave(world, "web")
    world.settle()

    assert world.action(leaving).outcome is Outcome.DRAINED


def test_an_action_is_closed_when_its_group_is_deleted():
    world = World(apps=[vault()])
    stuck = leave(world, "vault")
    del world.autoscaling.groups["workers"]
    world.run(200)

    assert world.action(stuck).outcome is Outcome.TAKEN
    assert world.queues.messages == []
    assert world.count("MissingGroupOrHook") >= 2


def test_a_hook_ends_even_if_elb_never_comes_back():
    world = World(drain_timeout_seconds=300, tick=2)
    world.down = {"elbv2"}
    leaving = leave(world, "web")
    world.settle(seconds=4500)

    assert world.action(leaving).outcome is Outcome.FORCED
    assert "elbv2" in world.action(leaving).reason


def test_a_hook_that_someone_else_completes_is_reported():
    world = World(apps=[vault()])
    world.promises.gave_way = True
    stuck = leave(world, "vault")
    world.run(60)
    world.autoscaling.end(world.hook(stuck), "CONTINUE")
    world.settle()

    assert world.action(stuck).outcome is Outcome.TAKEN
    assert world.count("CompletedElsewhere") == 1


@pytest.mark.parametrize(
    "operation", ["record_lifecycle_action_heartbeat", "complete_lifecycle_action"]
)
def test_no_active_lifecycle_action_is_not_believed_the_first_time(operation, monkeypatch):
    world = World()
    api, denials = world.account.apis["autoscaling"], iter([True, True])
    honest = getattr(api, operation)
    wrong = {"LifecycleHookName": "none"}
    monkeypatch.setattr(
        api, operation, lambda asked: honest(asked | (wrong if next(denials, False) else {}))
    )
    world.sweeps = False
    leaving = leave(world, "web")
    world.settle()

    assert next(denials, None) is None
    assert [action.outcome for action in world.actions(leaving)] == [Outcome.DRAINED]


def test_the_bypass_tag_ends_open_and_new_hooks_without_table_or_cluster():
    world = World(apps=[vault()])
    stuck = leave(world, "vault")
    world.run(60)
    world.group.tags[BYPASS_TAG], world.down = "true", {"dynamodb", "cluster"}
    launching = world.launch()
    world.run(15)

    assert (world.hook(stuck).result, world.hook(launching).result) == ("CONTINUE", "CONTINUE")
    world.down = set()
    world.settle()
    assert world.action(stuck).outcome is Outcome.BYPASSED


def test_a_dry_run_logs_the_plan_changes_nothing_and_completes_at_once():
    world = World(dry_run=True)
    world.terminate(leaving := world.hosts_of("ingress")[0])
    node = world.node_of(leaving)
    world.settle()

    assert duration(world, leaving) <= 1
    assert not node["spec"].get("unschedulable")
    assert EXCLUSION_LABEL not in node["metadata"]["labels"]
    assert world.actions() == world.cluster.events == deregistrations(world, world.mesh) == []
    (plan,) = [entry["plan"] for entry in world.logs if "plan" in entry]
    assert plan[0].startswith("cordon node ")
    assert any(line.startswith("evict pod shop/web") for line in plan)


def spot_world(**settings):
    world = World(
        apps=[vault()], **{"spot_interruptions": True, "propagation_seconds": None} | settings
    )
    instance_id = world.hosts_of("vault")[0]
    world.ec2.instances[instance_id].is_spot = True
    return world, instance_id


@pytest.mark.parametrize("hook", ["never", "before", "after"])
def test_a_spot_drain_fits_in_two_minutes_despite_a_budget_and_a_slow_nlb(hook):
    world, doomed = spot_world()
    name = world.ec2.instances[doomed].dns_name
    if hook == "before":
        world.terminate(doomed, shrink=False)
        world.run(12)
    world.publish(world.ec2.warn_of_interruption(doomed))
    world.run(8)
    if hook == "after":
        world.terminate(doomed, shrink=False)
    world.run(108)

    assert world.cluster.pods_on(name) == []
    assert world.action(doomed).outcome is Outcome.INTERRUPTED
    assert world.elb.states(world.mesh, doomed) == set()
    assert hook == "never" or world.hook(doomed).result == "CONTINUE"
    world.run(120)
    assert hook != "never" or world.node_of(doomed)["spec"]["unschedulable"], "the sweep leaves it"


@pytest.mark.parametrize("flaw", ["not confirmed by EC2", "setting off", "another group's"])
def test_a_spot_warning_that_does_not_hold_up_changes_nothing(flaw):
    world, instance_id = spot_world(spot_interruptions=flaw != "setting off")
    if flaw == "another group's":
        instance_id = world.ec2.create(is_spot=True).id
    warning = world.ec2.warn_of_interruption(instance_id)
    if flaw == "not confirmed by EC2":
        world.ec2.instances[instance_id].marked_at = None
    world.publish(warning)
    world.run(60)

    assert world.actions() == world.queues.messages == []
    assert world.logs[-1]["message"].startswith("ignored: ")


def test_slow_refusals_neither_starve_other_pods_nor_outrun_the_deadline():
    world = World(apps=[App("aardvark", 18, min_available=18)], drain_timeout_seconds=900)
    evict = world.cluster._evict

    def slowly(pod, options):
        world.now += 10 * (app_of(pod) == "aardvark")
        return evict(pod, options)

    world.cluster._evict = slowly
    stuck = leave(world, "aardvark")
    world.run(700)
    assert {app_of(pod) for pod in world.cluster.pods_on(world.action(stuck).node)} == {"aardvark"}
    assert world.count("BlockedDrain") == 1
    world.settle(seconds=400)

    assert world.action(stuck).outcome is Outcome.FORCED


def test_failing_to_stop_the_refresh_does_not_put_off_the_deadline():
    world = World(apps=[vault()], drain_timeout_seconds=300)
    world.account.apis["autoscaling"].describe_instance_refreshes = lambda request: {}
    stuck = leave(world, "vault")
    world.settle(seconds=400)

    assert world.action(stuck).outcome is Outcome.FORCED


def test_a_node_that_joins_while_its_instance_is_leaving_is_drained_too():
    world = World(propagation_seconds=120)
    world.image["joins"] = False
    late = world.launch()
    world.run(10)
    world.terminate(late)
    world.run_until(lambda: world.action(late).phase is Phase.DRAIN)
    world.image["joins"] = True
    world.ec2.on_power(world.ec2.instances[late])
    node = world.node_of(late)
    world.settle()

    assert node["spec"]["unschedulable"]
    assert EXCLUSION_LABEL in node["metadata"]["labels"]
