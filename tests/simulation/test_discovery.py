"""Groups that are found by their tag, from their first hook to their last."""

import pytest

from handover.decide.groups import hooks
from handover.errors import Unavailable
from handover.model.action import Outcome
from handover.names import BYPASS_TAG, CLUSTER_TAG, LAUNCH_HOOK, TERMINATE_HOOK
from handover.selftest.checks import Fault
from handover.settings import DiscoveryMode
from handover.sweep.hooks import HookReconciler, set_mode
from handover_lab.aws.basics import AwsError
from handover_lab.aws.groups import LAUNCHING, TERMINATING, AutoScalingGroup, Hook
from tests.simulation.exemptions import Waiver
from tests.simulation.fleet import Fleet, Shape
from tests.simulation.helpers import finish, launch, leave
from tests.simulation.workers import Chaos, Process
from tests.simulation.world import World

DISCOVERING = {"discover_groups": True, "auto_scaling_groups": ()}
TAG = {CLUSTER_TAG: "shop"}
OURS = {LAUNCH_HOOK, TERMINATE_HOOK}
SWEEP_SECONDS = 62
ANOTHERS_MARK = hooks.mark("Other", hooks.BY_SWEEP)


def texts(problems, fault):
    return [problem.text for problem in problems if problem.fault is fault]


def take(world, mode):
    return set_mode(Process(world).services, mode)


def discovering(seed=0, **settings):
    world = World(seed=seed, tick=2, **DISCOVERING | settings)
    take(world, DiscoveryMode.DISCOVERING)
    world.run(SWEEP_SECONDS)
    return world


def hooked(seed=0, **settings):
    world = discovering(seed, **settings)
    world.group.tags |= TAG
    world.run(SWEEP_SECONDS)
    assert set(world.group.hooks) == OURS
    return world


def declare(group, metadata=""):
    for name, transition in ((LAUNCH_HOOK, LAUNCHING), (TERMINATE_HOOK, TERMINATING)):
        group.hooks[name] = Hook(name, transition, 900, "ABANDON", metadata)


def untag(world):
    del world.group.tags[CLUSTER_TAG]


def writes_to(world, group):
    calls = (call for call in world.calls if not call[2].startswith("Describe"))
    return [call[2] for call in calls if call[3].get("AutoScalingGroupName") == group.name]


def discovered(world):
    return set(Process(world).services.groups.discovery().groups)


def test_a_tagged_group_is_served_like_a_named_one():
    world = hooked()
    refresh = world.refresh()
    world.settle()

    assert refresh.status == "Successful"
    assert [action.outcome for action in world.actions()].count(Outcome.DRAINED) == 3


def test_no_hook_is_added_before_the_self_test_has_passed():
    world = World(**DISCOVERING)
    world.group.tags |= TAG
    world.run(3 * SWEEP_SECONDS)
    assert world.group.hooks == {}

    take(world, DiscoveryMode.DISCOVERING)
    world.run(SWEEP_SECONDS)
    assert set(world.group.hooks) == OURS


def test_declared_hooks_are_served_from_the_first_event_and_never_changed():
    world = discovering()
    world.sweeps = False
    world.group.tags |= TAG
    declare(world.group)
    finish(world, first := launch(world))
    world.sweeps = True
    world.run(2 * SWEEP_SECONDS)

    assert world.action(first).outcome is Outcome.LAUNCHED
    assert not [write for write in writes_to(world, world.group) if write.endswith("Hook")]


def test_a_hook_follows_the_tags_but_is_not_fought_over():
    world = hooked()
    hook = world.group.hooks[LAUNCH_HOOK]
    hook.heartbeat = 600
    world.run(2 * SWEEP_SECONDS)
    assert hook.heartbeat == 600

    for tags, expected in (
        ({"node-handover/on_launch_timeout": "continue"}, (1800, "CONTINUE")),
        ({BYPASS_TAG: "true"}, (300, "CONTINUE")),
        ({}, (1800, "ABANDON")),
    ):
        world.group.tags = TAG | tags
        world.run(SWEEP_SECONDS)
        assert (hook.heartbeat, hook.default_result) == expected


def test_a_hook_that_was_deleted_comes_back():
    world = hooked()
    del world.group.hooks[TERMINATE_HOOK]
    world.run(SWEEP_SECONDS)

    assert set(world.group.hooks) == OURS


@pytest.mark.parametrize(
    ("tags", "mark"),
    [
        ({CLUSTER_TAG: "another"}, ""),
        ({}, ""),
        (TAG | {"eks:nodegroup-name": "managed"}, ""),
        (TAG, ANOTHERS_MARK),
    ],
    ids=["another cluster's", "untagged", "managed", "another deployment's"],
)
def test_a_group_that_is_not_ours_is_never_touched(tags, mark):
    world = discovering()
    world.group.tags |= tags
    declare(world.group, mark)
    waiting = launch(world)
    world.run(2 * SWEEP_SECONDS)
    world.down = {"dynamodb"}
    world.restart_workers()
    world.publish(world.hook(waiting).event)
    world.run(20)
    world.down = set()

    assert (writes_to(world, world.group), world.actions(), discovered(world)) == ([], [], set())
    assert bool(world.count("MissingGroupOrHook")) is bool(mark)


def test_untagging_lets_open_actions_finish_and_then_removes_only_our_hooks():
    world = hooked()
    theirs = world.group.hooks["backup"] = Hook("backup", TERMINATING, 30, "CONTINUE")
    world.promises.expected_timeouts.add("backup")
    world.image["ready_seconds"] = 200
    leaving, launching = leave(world, "ingress"), launch(world)
    world.run(4)
    untag(world)
    world.run_until(lambda: world.group.hooks == {"backup": theirs})
    world.run(SWEEP_SECONDS)

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert world.action(launching).outcome is Outcome.LAUNCHED
    assert discovered(world) == set()


@pytest.mark.parametrize("seed", range(8))
def test_no_order_of_tagging_and_deleting_abandons_a_launch_or_strands_a_hook(seed):
    world = hooked(seed)
    world.chaos = Chaos(crash=0.003, error=0.01, timeout=0.01)
    world.promises.expected_errors.append("Unavailable")

    def calmly(mode):
        chaos, world.chaos = world.chaos, Chaos()
        unfinished, world.chaos = take(world, mode), chaos
        return unfinished

    moves = [
        lambda: world.group.tags.update(TAG),
        lambda: world.group.tags.update({CLUSTER_TAG: "another"}),
        lambda: world.group.tags.pop(CLUSTER_TAG, None),
        lambda: calmly(DiscoveryMode.WITHDRAWING),
        lambda: calmly(DiscoveryMode.DISCOVERING),
    ]
    for _ in range(12):
        world.promises.exemptions.grant(Waiver.FITNESS, instance=world.launch())
        world.run(world.rng.randrange(2, 20))
        world.rng.choice(moves)()
        world.run(world.rng.randrange(2, 50))
    while texts(calmly(DiscoveryMode.WITHDRAWING), Fault.IN_USE):
        world.run(6)
    world.settle()

    assert world.group.hooks == {}
    assert {hook.result for hook in world.autoscaling.actions} == {"CONTINUE"}


def test_declared_hooks_are_answered_after_untagging_and_keep_the_stack():
    world = discovering()
    world.group.tags |= TAG
    declare(world.group)
    world.run(SWEEP_SECONDS)
    untag(world)
    world.run(3 * SWEEP_SECONDS)
    world.promises.exemptions.grant(Waiver.FITNESS, instance=(instance_id := world.launch()))
    finish(world, instance_id, seconds=10)

    assert (world.hook(instance_id).result, world.action(instance_id)) == ("CONTINUE", None)
    (refusal,) = texts(take(world, DiscoveryMode.WITHDRAWING), Fault.STRANDED)
    assert refusal.startswith("group workers declares Handover's hooks itself")
    world.group.hooks.clear()
    assert take(world, DiscoveryMode.WITHDRAWING) == []


def test_declared_hooks_are_left_to_the_cluster_that_their_group_is_given_to():
    world = discovering()
    world.group.tags |= TAG
    declare(world.group)
    world.run(SWEEP_SECONDS)
    world.sweeps = False
    world.group.tags[CLUSTER_TAG] = "another"
    world.run(10)
    world.promises.exemptions.grant(Waiver.FITNESS, instance=world.launch())
    world.run(30)

    assert writes_to(world, world.group) == []


def test_a_group_that_cannot_be_left_does_not_keep_the_hooks_of_the_rest():
    world = discovering()
    groups = [world.autoscaling.add(AutoScalingGroup(name, tags=dict(TAG))) for name in "abc"]
    world.run(SWEEP_SECONDS)
    call = world.account.call

    def deny_one(service, operation, parameters):
        if operation == "DeleteLifecycleHook" and parameters["AutoScalingGroupName"] == "b":
            raise AwsError("AccessDenied", "by a service control policy")
        return call(service, operation, parameters)

    world.account.call = deny_one
    for group in groups:
        group.tags.clear()
    world.run(2 * SWEEP_SECONDS)

    assert [group.name for group in groups if group.hooks] == ["b"]
    with pytest.raises(Unavailable, match="service control policy"):
        take(world, DiscoveryMode.WITHDRAWING)


def test_a_sweep_that_is_under_way_adds_no_hook_once_the_stack_has_withdrawn():
    world = discovering()
    groups = [world.autoscaling.add(AutoScalingGroup(name, tags=dict(TAG))) for name in "abc"]
    call = world.account.call

    def withdraw_after_the_first(service, operation, parameters):
        reply = call(service, operation, parameters)
        if operation == "PutLifecycleHook" and parameters["LifecycleHookName"] == LAUNCH_HOOK:
            world.account.call = call
            assert take(world, DiscoveryMode.WITHDRAWING) == []
        return reply

    world.account.call = withdraw_after_the_first
    HookReconciler(Process(world).services).add(due=())

    assert [group.name for group in groups if group.hooks] == []


def test_turning_discovery_off_removes_its_hooks_and_keeps_the_named_groups():
    world = hooked()
    declare(named := world.autoscaling.add(AutoScalingGroup("named")))
    leaving = leave(world, "ingress")
    changed = {"discover_groups": False, "auto_scaling_groups": ("named",)}
    world.settings = world.settings.overridden(changed)
    world.restart_workers()
    assert texts(take(world, DiscoveryMode.NAMED), Fault.IN_USE)
    while texts(take(world, DiscoveryMode.NAMED), Fault.IN_USE):
        world.run(6)

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert (world.group.hooks, set(named.hooks)) == ({}, OURS)


def test_deleting_the_stack_waits_for_the_open_actions_of_a_named_group():
    world = World()
    leaving = leave(world, "ingress")
    assert (
        "group workers has instances"
        in texts(take(world, DiscoveryMode.WITHDRAWING), Fault.IN_USE)[0]
    )
    world.run_until(lambda: not world.action(leaving).is_open)

    assert world.action(leaving).outcome is Outcome.DRAINED
    assert take(world, DiscoveryMode.WITHDRAWING) == []


def test_a_group_that_is_being_deleted_drains_and_is_then_forgotten():
    world = hooked()
    old = world.group
    world.groups.append(new := AutoScalingGroup("next", 3, tags=dict(TAG), attached=old.attached))
    declare(world.autoscaling.add(new))
    world.run(2)
    world.settle()
    world.autoscaling.delete(old)
    world.run_until(lambda: old.name not in world.autoscaling.groups)
    world.run(2 * SWEEP_SECONDS)

    outcomes = [action.outcome for action in world.actions()]
    assert outcomes == [Outcome.LAUNCHED] * 3 + [Outcome.DRAINED] * 3
    assert (discovered(world), world.count("MissingGroupOrHook")) == ({"next"}, 0)


@pytest.mark.soak
def test_200_groups_get_their_hooks_under_the_rate_limit_and_are_served():
    world = Fleet(Shape(nodes=200, pods=1, capacity=4, auto_scaling_groups=200), **DISCOVERING)
    for group in world.groups:
        group.tags |= TAG
    take(world, DiscoveryMode.DISCOVERING)
    world.run_until(lambda: all(set(group.hooks) == OURS for group in world.groups))
    sweeps = world.lambdas.invocations["sweep"]
    world.terminate(*(leaving := world.in_service()[::20]))
    finish(world, *leaving)
    world.run(2)

    assert sweeps <= 2
    assert {world.action(instance_id).outcome for instance_id in leaving} == {Outcome.DRAINED}
    assert (world.promises.broken, world.lambdas.timeouts.total()) == ({}, 0)
