"""Launches, and instances that come back, in virtual time."""

import pytest

from handover.model.action import Outcome, Phase, Transition
from handover.names import BYPASS_TAG, EXCLUDED_AT_BIRTH, EXCLUSION_LABEL
from handover_lab.aws.basics import Unknowns
from handover_lab.aws.elb import Group
from handover_lab.cluster import manifests
from tests.simulation.helpers import launch
from tests.simulation.pods import set_ready
from tests.simulation.workers import Chaos
from tests.simulation.workloads import HOSTNAME_LABEL, App
from tests.simulation.world import World

OURS = {"elbv2.k8s.aws/cluster": "shop"}


def test_a_node_that_never_joins_is_abandoned_at_the_deadline():
    world = World()
    lost = launch(world, joins=False)
    world.settle()

    abandoned = world.actions(lost)[0]
    assert abandoned.outcome is Outcome.ABANDONED
    assert abandoned.reason == f"gave up waiting for instance {lost} to join the cluster"
    assert 900 <= abandoned.ended_at - abandoned.started_at <= 905


@pytest.mark.parametrize("hook", [False, True])
@pytest.mark.parametrize("deregisters", [False, True])
def test_a_node_that_never_turns_healthy_is_drained_before_it_is_abandoned(hook, deregisters):
    world = World(unknowns=Unknowns(hook, deregisters), launch_timeout_seconds=120)
    broken = launch(world, works=False)
    world.run(30)
    world.cluster.apps["late"] = App("late", 4)
    world.run(30)
    assert broken in world.hosts_of("late")
    world.settle()

    # The judge checks throughout that a node's pods and targets leave before it does.
    first, *later = world.actions(broken)
    assert first.outcome is Outcome.ABANDONED
    assert first.reason.startswith("gave up waiting to be healthy in target group")
    assert first.drain.forced_at is None
    assert [action.outcome for action in later] == [Outcome.DRAINED] * hook


def test_the_continue_policy_lets_the_node_in_but_not_silently():
    world = World(launch_timeout_seconds=60, on_launch_timeout="continue")
    broken = launch(world, works=False)
    world.settle()

    assert world.hook(broken).result == "CONTINUE"
    assert world.count("UnverifiedLaunch") == 1
    assert world.cluster.events[-1]["type"] == "Warning"


def test_three_abandoned_launches_in_a_row_stop_a_refresh_that_began_well():
    world = World(launch_timeout_seconds=60)
    refresh = world.refresh()
    world.run_until(lambda: world.count("Launched"))
    world.image["joins"] = False
    world.run_until(lambda: world.count("AbandonedLaunch") == 2)
    assert refresh.status == "InProgress"
    world.run_until(lambda: world.count("AbandonedLaunch") == 3)
    assert refresh.status == "Cancelled"


def test_a_termination_overtakes_a_launch_whose_registration_elb_does_not_show_yet():
    world = World()
    world.elb.read_lag, world.group.attached = 8, []
    world.settings = world.settings.model_copy(update={"target_group_arns": (world.web.arn,)})
    world.restart_workers()
    overtaken = launch(world)
    world.run_until(lambda: world.elb.states(world.web, overtaken))
    world.terminate(overtaken)
    world.settle()

    assert [action.outcome for action in world.actions(overtaken)] == [
        Outcome.SUPERSEDED,
        Outcome.DRAINED,
    ]
    assert world.elb.states(world.web, overtaken) == set()


def test_a_readiness_flap_delays_the_launch_and_leaves_the_node_registered():
    world = World()
    flapping = launch(world)
    world.run_until(lambda: world.action(flapping) and world.action(flapping).phase is Phase.HEALTH)
    set_ready(world.node_of(flapping), False)
    world.run(60)

    assert world.hook(flapping).result is None
    assert world.elb.states(world.web, flapping) == {"healthy"}
    set_ready(world.node_of(flapping), True)
    world.settle()
    assert world.action(flapping).outcome is Outcome.LAUNCHED


def test_a_startup_taint_holds_the_launch_and_any_other_taint_does_not():
    world = World()
    tainted = launch(world)
    taints = [
        {"key": key, "effect": "NoSchedule"} for key in ("gpu", "ebs.csi.aws.com/agent-not-ready")
    ]
    world.node_of(tainted)["spec"]["taints"] = taints
    world.run(60)

    assert world.action(tainted).reason.endswith("startup taint ebs.csi.aws.com/agent-not-ready")
    assert world.elb.states(world.web, tainted) == set()
    taints.pop()
    world.settle(seconds=30)


def add_group(world, name, healthy, **options):
    """A controller's group that holds the old nodes, and in which the new one is never healthy."""
    group = world.elb.add(Group(name, tags=OURS, **options))
    old = world.in_service()
    for instance_id in old:
        world.elb.register(group, instance_id)
    check = world.passes_check
    world.passes_check = lambda g, target_id: (
        healthy and target_id in old if g is group else check(g, target_id)
    )
    world.run(10)
    return group


@pytest.mark.parametrize(
    ("case", "gates"),
    [
        ("healthy on the other nodes", True),
        ("broken everywhere", False),
        ("no load balancer", False),
        ("zone not enabled", False),
        ("node selector", False),
        ("ignored", False),
        ("other nodes only", False),
    ],
)
def test_a_discovered_group_gates_a_launch_only_if_the_node_could_be_healthy_there(case, gates):
    world = World(ignore_target_groups=["extra"] * (case == "ignored"))
    group = add_group(
        world, "extra", case != "broken everywhere", in_use=case != "no load balancer"
    )
    if case == "node selector":
        binding = manifests.binding("extra", group.arn, "extra", {"pool": "edge"})
        world.cluster.lists["targetgroupbindings"].append(binding)
    if case == "other nodes only":
        group.targets.clear()
        world.ec2.power(stranger := world.ec2.create().id, "running")
        world.elb.register(group, stranger)
    new = launch(world)
    if case == "zone not enabled":
        group.zones, world.ec2.instances[new].zone = ("eu-west-1a",), "eu-west-1b"
    if case not in ("node selector", "other nodes only"):
        world.elb.register(group, new)
    world.run(90)

    assert world.hook(new).result == (None if gates else "CONTINUE")
    assert not gates or world.action(new).reason.endswith("target group extra: unhealthy")


def test_a_local_service_gates_only_a_node_that_runs_one_of_its_pods():
    world = World()
    without_pod = launch(world)
    world.settle()
    assert "ingress" not in world.action(without_pod).reason

    with_pod = launch(world)
    ingress = world.cluster.apps["ingress"]
    ingress.pinned_to, ingress.replicas, ingress.start_seconds = (
        world.ec2.instances[with_pod].dns_name,
        3,
        60,
    )
    world.run(50)
    assert "target group ingress" in world.action(with_pod).reason
    world.settle()


def test_the_sweep_admits_a_node_born_excluded_that_missed_its_hook():
    world = World()
    hooks, world.group.hooks = world.group.hooks, {}
    world.image |= {"labels": {EXCLUSION_LABEL: EXCLUDED_AT_BIRTH}, "ready_seconds": 200}
    missed = world.launch()
    world.run(190)
    assert EXCLUSION_LABEL in world.node_of(missed)["metadata"]["labels"]
    assert world.count("MissingGroupOrHook") > 0
    assert world.count("SweepSucceeded") == 0

    world.group.hooks = hooks
    world.run(80)
    assert world.elb.states(world.mesh, missed) == {"healthy"}
    assert world.count("SweepSucceeded") > 0


def test_the_sweep_cordons_a_node_while_auto_scaling_is_still_draining_it():
    world = World()
    world.web.delay = 300
    world.terminate(leaving := world.in_service()[0])
    world.run(125)

    assert world.hook(leaving) is None
    assert world.node_of(leaving)["spec"]["unschedulable"]


@pytest.mark.parametrize("lost", [0, 1])
def test_warm_pools_in_every_direction_with_or_without_their_events(lost):
    world = World()
    world.group.reuses_instances = True
    publish = world.autoscaling.on_event
    world.autoscaling.on_event = (lambda event: None) if lost else publish

    instance_id = world.autoscaling.launch(world.group, into_pool=True).id
    world.settle()
    assert world.elb.states(world.web, instance_id) == set()
    assert world.launch() == instance_id
    world.settle()
    world.terminate(instance_id)
    world.settle()
    assert world.node_of(instance_id)["spec"]["unschedulable"]
    assert world.launch() == instance_id
    world.settle()
    node = world.node_of(instance_id)
    assert (node["spec"].get("unschedulable"), [*node["metadata"]["labels"]]) == (
        None,
        [HOSTNAME_LABEL],
    )
    world.terminate(instance_id)
    world.settle()
    world.terminate(instance_id, shrink=False)
    world.settle()

    assert [action.outcome for action in world.actions(instance_id)] == [
        *(Outcome.WARMED, Outcome.LAUNCHED, Outcome.DRAINED),
        *(Outcome.LAUNCHED, Outcome.DRAINED, Outcome.DRAINED),
    ]


def test_a_crash_after_warming_does_not_let_the_instance_into_service_unchecked():
    world = World()
    api = world.account.apis["autoscaling"]
    complete = api.complete_lifecycle_action

    def complete_then_die(request):
        complete(request)
        world.chaos = Chaos(crash=2)

    api.complete_lifecycle_action = complete_then_die
    instance_id = world.autoscaling.launch(world.group, into_pool=True).id
    world.run_until(lambda: world.crashes)
    world.chaos, api.complete_lifecycle_action = Chaos(), complete
    world.run(2)
    assert world.action(instance_id).is_open
    world.launch()
    world.settle()

    assert [action.outcome for action in world.actions(instance_id)] == [
        Outcome.WARMED,
        Outcome.LAUNCHED,
    ]


def test_a_node_back_from_a_root_swap_loses_our_marks_keeps_others_and_is_not_trusted_early():
    world = World()
    swapped = world.in_service()[0]
    node = world.node_of(swapped)
    theirs = {"labels": {EXCLUSION_LABEL: "false"}, "annotations": {"example.com/note": "keep"}}
    theirs["labels"] |= node["metadata"]["labels"]
    world.cluster.change(node, {"metadata": theirs})
    world.image["ready_seconds"] = 100
    world.autoscaling.replace_root_volume(world.group, swapped)
    world.run_until(lambda: len(world.actions(swapped)) == 2)
    world.run(50)

    assert world.action(swapped).transition is Transition.LAUNCH
    assert world.action(swapped).reason.endswith("to report again")
    world.settle()
    assert {key: node["metadata"][key] for key in theirs} == theirs
    assert "unschedulable" not in node["spec"]


def test_a_spot_warning_ends_a_launch_without_counting_as_a_bad_one():
    world = World(spot_interruptions=True)
    doomed = launch(world, ready_seconds=500)
    world.ec2.instances[doomed].is_spot = True
    world.run(20)
    world.publish(world.ec2.warn_of_interruption(doomed))
    world.run(20)

    assert world.actions(doomed)[0].outcome is Outcome.RECLAIMED
    assert world.count("AbandonedLaunch") == 0


def test_a_withdrawal_keeps_to_budgets_though_its_targets_take_five_minutes():
    world = World(tick=5)
    world.web.delay = 300
    broken = launch(world, works=False)
    world.run(40)
    edge = App(
        "edge", 4, pinned_to=world.ec2.instances[broken].dns_name, spec={"hostNetwork": True}
    )
    world.cluster.apps["edge"] = edge
    world.run(20)
    edge.pinned_to, edge.min_available, serving = "", 3, set()
    world.run_until(
        lambda: serving.add(len(world.cluster.serving("edge"))) or world.hook(broken).result
    )

    assert min(serving) == 3
    assert world.actions(broken)[0].drain.forced_at is None


def test_a_daemon_set_that_can_make_no_pod_anywhere_does_not_condemn_a_node():
    world = World()
    world.cluster.lists["daemonsets"].append(manifests.daemon_set("refused"))
    good = launch(world)
    world.settle(seconds=330)

    assert world.action(good).outcome is Outcome.LAUNCHED
    assert "DaemonSet default/refused" in world.action(good).warnings[0]


def test_a_good_node_is_not_abandoned_for_an_outage_of_ours():
    world = World(tick=2)
    good = launch(world)
    world.run_until(lambda: world.action(good))
    world.down = {"dynamodb"}
    world.run(920)
    world.down = set()
    world.settle()

    assert world.hook(good).result == "CONTINUE"
    assert world.action(good).outcome is Outcome.UNVERIFIED


def test_the_sweep_unmarks_a_node_that_came_back_under_bypass():
    world = World()
    world.autoscaling.replace_root_volume(world.group, swapped := world.in_service()[0])
    world.run_until(lambda: world.group.members[swapped].state == "Pending")
    world.group.tags[BYPASS_TAG] = "true"
    world.run(80)

    assert not world.node_of(swapped)["spec"].get("unschedulable")
    assert world.elb.states(world.mesh, swapped) != set()


def test_the_sweep_uncordons_a_node_that_came_back_without_our_exclusion_label():
    world = World()
    node = world.node_of(swapped := world.in_service()[0])
    world.cluster.change(node, {"metadata": {"labels": {EXCLUSION_LABEL: "theirs"}}})
    world.autoscaling.replace_root_volume(world.group, swapped)
    world.run_until(lambda: world.group.members[swapped].state == "Pending")
    assert node["spec"]["unschedulable"]
    world.group.tags[BYPASS_TAG] = "true"
    world.run(80)

    assert not node["spec"].get("unschedulable")
    assert node["metadata"]["labels"][EXCLUSION_LABEL] == "theirs"
