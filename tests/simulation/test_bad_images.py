"""A refresh goes on only while what it took comes back."""

import json

import pytest

from handover.names import SURGED_FROM_ANNOTATION, SURGED_HASH_ANNOTATION, TEMPLATE_HASH_LABEL
from handover_lab.aws.basics import Unknowns
from tests.simulation.helpers import watch
from tests.simulation.images import BAD_IMAGES, SUBJECT
from tests.simulation.layouts import Layout
from tests.simulation.refreshes import STYLES, ImageCase, begin_image, play_image
from tests.simulation.workers import Process
from tests.simulation.workloads import App

AT_LAUNCH = [name for name, change in BAD_IMAGES.items() if change.shows_at_launch]
IN_PODS = [name for name, c in BAD_IMAGES.items() if c.reason and not c.shows_at_launch]
ONE_BY_ONE, ALL_AT_ONCE, TERMINATE_FIRST, _ = STYLES
WAITS = Unknowns(refresh_waits_for_hooks=True)


def why_stopped(world, refresh):
    return Process(world).services.state.refresh(world.group.name, refresh.id).stop.why


def run_until_stopped(world, refresh):
    world.run_until(lambda: refresh.status not in ("Pending", "InProgress"), 3600)


@pytest.mark.parametrize(
    "case", [*map(ImageCase, AT_LAUNCH), ImageCase("lost label", nodes=4, style=ALL_AT_ONCE)]
)
def test_what_labels_and_taints_show_costs_no_old_node(case):
    world, refresh = begin_image(case)
    old = world.in_service()
    world.settle(3600)

    assert (world.in_service(), world.cluster.evictions) == (old, [])
    assert refresh.status == "RollbackSuccessful"
    assert BAD_IMAGES[case.change].reason in why_stopped(world, refresh)


def test_labels_are_also_compared_with_nodes_that_have_begun_to_leave():
    world, refresh = begin_image(ImageCase("lost label", style="terminate and launch, all at once"))
    run_until_stopped(world, refresh)

    assert "lacks the label team=shop" in why_stopped(world, refresh)


@pytest.mark.parametrize("change", IN_PODS)
def test_pods_that_do_not_come_back_cost_one_node_and_people_are_told_why(change):
    topic = "arn:aws:sns:eu-west-1:123456789012:chat"
    world, refresh = begin_image(ImageCase(change, unknowns=WAITS), notification_topic_arn=topic)
    old = set(world.in_service())
    run_until_stopped(world, refresh)
    new = [world.node_name(instance_id) for instance_id in world.group.members.keys() - old]
    reason = why_stopped(world, refresh)

    assert refresh.status == "RollbackInProgress"
    assert len(old - set(world.in_service())) == 1
    world.settle(3600)
    (told,) = (
        request["Message"]
        for request in world.account.sns.published
        if "recovery-overdue" in json.dumps(request["MessageAttributes"])
    )
    for text in (reason, told):
        assert "shop/" in text if change == "no pod addresses" else f"shop/{SUBJECT}" in text
        assert BAD_IMAGES[change].reason in text
        assert any(name in text for name in new)
    assert world.count("RecoveryOverdue")
    assert world.cluster.count_serving(SUBJECT) == len(old)


@pytest.mark.parametrize(
    "case",
    [
        ImageCase("crash loop", owner="StatefulSet"),
        ImageCase("crash loop", owner="operator", style=TERMINATE_FIRST, unknowns=WAITS),
        pytest.param(ImageCase("failing readiness", style=TERMINATE_FIRST), marks=pytest.mark.soak),
        ImageCase("failed pull", style=ALL_AT_ONCE, unknowns=WAITS),
    ],
    ids=lambda case: f"{case.change}, {case.owner}, {case.style}",
)
def test_with_a_rollback_no_replicated_workload_reaches_zero(case):
    world, refresh = begin_image(case)
    serving = watch(world, lambda: world.cluster.count_serving(SUBJECT))
    world.settle(7200)

    assert refresh.status == "RollbackSuccessful"
    assert (min(serving) > 0, serving[-1]) == (True, case.nodes)


def test_with_a_rollback_a_single_replica_comes_back_by_itself():
    world = play_image(ImageCase("crash loop", replicas=1))

    assert world.group.refreshes[0].status == "RollbackSuccessful"
    assert world.cluster.count_serving(SUBJECT) == 1


@pytest.mark.parametrize("change", ["controller down", "controller stalled"])
def test_targets_that_are_never_registered_stop_the_refresh(change):
    world, refresh = begin_image(ImageCase(change, unknowns=WAITS))
    healthy = watch(world, lambda: len(world.healthy_in(world.mesh)))
    world.settle(7200)

    assert refresh.status == "RollbackSuccessful"
    assert min(healthy) > 0
    assert "target group" in why_stopped(world, refresh)


def test_under_terminate_the_last_pod_stays_until_the_deadline_and_people_are_told_before():
    case = ImageCase(
        "failing readiness", style=ALL_AT_ONCE, can_roll_back=False, policy="terminate"
    )
    world, refresh = begin_image(case)
    began, timeout = world.now, world.settings.drain_timeout_seconds
    run_until_stopped(world, refresh)

    assert (refresh.status, world.count("RecoveryOverdue") > 0) == ("Cancelled", True)
    assert world.now < began + timeout / 2
    world.run_until(lambda: not world.cluster.count_serving(SUBJECT), 2 * timeout)
    assert world.now >= began + timeout


def test_a_forced_drain_stops_its_refresh():
    queue = App("queue", 40, min_available=39)
    world = Layout(
        5,
        unknowns=WAITS,
        apps=[queue],
        drain_timeout_seconds=400,
        tick=10,
        on_drain_timeout="terminate",
    )
    queue.start_seconds = 70
    old, refresh = world.in_service(), world.refresh()
    world.settle(3600)

    assert refresh.status == "Cancelled"
    # The next node was in service by then, and Auto Scaling scales the surplus in.
    assert len(set(old) - set(world.in_service())) == 2


def test_an_abandoned_node_may_be_seen_to_leave_although_no_termination_hook_comes():
    never_raised = Unknowns(hook_after_abandon=False)
    world = play_image(ImageCase("lost label", nodes=2, can_roll_back=False, unknowns=never_raised))

    outcomes = [
        action.outcome for action in world.actions(world.autoscaling.actions[0].instance_id)
    ]
    assert outcomes == ["AbandonedLaunch", "Drained"]


def test_a_launch_is_compared_with_an_old_node_whose_pod_is_surging():
    world, refresh = begin_image(ImageCase("lost label", replicas=1))
    (pod,) = world.cluster.serving(SUBJECT)
    marks = {SURGED_FROM_ANNOTATION: pod["metadata"]["ownerReferences"][0]["name"]}
    marks[SURGED_HASH_ANNOTATION] = pod["metadata"]["labels"][TEMPLATE_HASH_LABEL]
    world.cluster.change(pod, {"metadata": {"annotations": marks, "ownerReferences": None}})
    run_until_stopped(world, refresh)

    assert f"Deployment shop/{SUBJECT}: it lacks the label" in why_stopped(world, refresh)
