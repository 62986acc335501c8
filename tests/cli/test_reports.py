"""An exit code and a count rest on what was seen, and a wait is explained. In virtual time."""

import re
from unittest.mock import patch

import pytest

from handover.model.action import Outcome
from handover.names import BYPASS_TAG
from handover_lab.aws.groups import LAUNCHING, TERMINATING
from tests.cli.simulated import Simulated, handover
from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import put_on_first_node, vault
from tests.simulation.world import World

GO = "--force --yes --json"


def once(world, condition, act):
    left = [act]
    world.meddlers.append(lambda: left and condition() and left.pop()())


def with_stuck_node(**settings):
    world = World(apps=[vault()], tick=2, **settings)
    stuck = put_on_first_node(world, "vault")
    world.promises.exemptions.grant(Waiver.BUDGET, instance=stuck)
    return world, stuck


def open_hooks(world, transition):
    actions = world.autoscaling.actions
    return [a for a in actions if a.hook.transition == transition and a.result is None]


def complete(world, instance_id):
    world.autoscaling.end(world.hook(instance_id), "CONTINUE")


def release(world, instance_id):
    complete(world, instance_id)
    Simulated(world).services().state.releases.put(instance_id, world.now)


def bypass(world, _=None):
    for app in ("web", "ingress", "shop"):
        world.promises.exemptions.grant(Waiver.BUDGET, app=app)
    world.group.tags[BYPASS_TAG] = "true"


def is_blocked(world, instance_id):
    action = world.action(instance_id)
    return action and "PodDisruptionBudget shop/vault" in action.reason


def unconfirmed(facts):
    return {each["instance_id"]: each["outcome"] for each in facts["unconfirmed"]}


@pytest.mark.parametrize(
    ("end", "outcome"),
    [(complete, Outcome.TAKEN), (release, Outcome.BYPASSED), (bypass, Outcome.BYPASSED)],
)
def test_a_replacement_whose_hook_is_ended_midway_fails_and_so_does_a_second_run(end, outcome):
    world, stuck = with_stuck_node()
    once(world, lambda: is_blocked(world, stuck), lambda: end(world, stuck))

    for _ in range(2):
        ended = handover(world, f"replace {stuck} {GO}")
        assert (ended.code, ended.json["status"]) == (1, outcome)


def test_a_replacement_in_a_bypassed_group_fails_although_nothing_is_recorded():
    bypass(world := World(tick=2))
    ended = handover(world, f"replace {world.in_service()[0]} {GO}")

    assert (ended.code, ended.json["status"], ended.json["replaced"]) == (1, Outcome.BYPASSED, 1)


def test_a_second_replace_of_a_drained_node_fails_while_nothing_has_taken_its_place():
    world = World(nodes=4, tick=2)
    world.group.launches_suspended = True
    command = f"replace {world.in_service()[0]} {GO}"
    handover(world, command)
    again = handover(world, command)

    assert (again.code, again.json["status"], again.json["replaced"]) == (1, "NotReplaced", 0)


def test_a_refresh_lists_a_node_whose_hook_was_ended_midway_and_fails():
    world, stuck = with_stuck_node()
    name = world.node_name(stuck)
    once(world, lambda: is_blocked(world, stuck), lambda: complete(world, stuck))
    ended = handover(world, "refresh workers --force --yes")

    assert (ended.code, world.group.refreshes[0].status) == (1, "Successful")
    assert f"`{name}` was not seen to be drained or verified: CompletedElsewhere" in ended.out


@pytest.mark.parametrize("command", ["refresh workers", "replace {}"])
def test_a_launch_that_someone_else_let_in_is_no_success(command):
    world, let_in = World(tick=2), []

    def let_it_in():
        let_in.append(open_hooks(world, LAUNCHING)[0].instance_id)
        complete(world, let_in[0])

    once(world, lambda: open_hooks(world, LAUNCHING), let_it_in)
    ended = handover(world, f"{command.format(world.in_service()[0])} {GO}")
    facts = ended.json.get("refreshes", [ended.json])[0]

    assert (ended.code, list(unconfirmed(facts))) == (1, let_in)


def record_as(world, instance_id, outcome):
    """The test writes this record, so the judge of Handover's records does not see it."""
    state = Simulated(world).services().state

    def rewrite():
        with patch.object(world.promises.reports, "untruths", return_value=()):
            state.save(state.latest(instance_id).but(outcome=outcome))

    once(
        world, lambda: world.action(instance_id) and not world.action(instance_id).is_open, rewrite
    )


def test_a_node_that_spot_took_first_is_not_called_replaced():
    world = World(tick=2)
    record_as(world, first := world.in_service()[0], Outcome.INTERRUPTED)

    for _ in range(2):
        ended = handover(world, f"replace {first} {GO}")
        assert (ended.code, ended.json["status"]) == (1, Outcome.INTERRUPTED)


def test_a_refresh_with_an_unverified_launch_fails():
    world = World(tick=2)
    first_new = f"i-0{len(world.in_service()) + 1:016x}"
    record_as(world, first_new, Outcome.UNVERIFIED)
    ended = handover(world, f"refresh workers {GO}")

    assert (ended.code, ended.json["status"]) == (1, "Successful")
    assert unconfirmed(ended.json["refreshes"][0]) == {first_new: Outcome.UNVERIFIED}


@pytest.mark.parametrize(
    ("outcome", "code"),
    [(Outcome.FORCED, 1), (Outcome.SUPERSEDED, 1), (Outcome.INTERRUPTED, 0)],
)
def test_a_refresh_that_aws_calls_a_success_is_judged_by_how_each_drain_ended(outcome, code):
    world = World(tick=2)
    record_as(world, first := world.in_service()[0], outcome)
    ended = handover(world, f"refresh workers {GO}")

    assert (ended.code, ended.json["status"]) == (code, "Successful")
    assert unconfirmed(ended.json["refreshes"][0]) == ({first: outcome} if code else {})


def test_a_bypassed_refresh_says_so_counts_every_node_and_fails():
    world = World(tick=2)
    old, began = world.in_service(), world.now
    once(world, lambda: open_hooks(world, TERMINATING), lambda: bypass(world))
    ended = handover(world, f"refresh workers {GO}")
    (refresh,) = ended.json["refreshes"]

    assert world.now < began + 3600
    assert (ended.code, refresh["bypassed"], refresh["replaced"]) == (1, True, 3)
    assert {unconfirmed(refresh)[each] for each in old} == {Outcome.BYPASSED}
    assert ended.err.count("Group workers is bypassed") == 1


def test_a_resumed_refresh_fails_for_a_bypass_that_came_and_went_unwatched():
    world = World(nodes=4, tick=2)
    old = set(world.in_service())
    command = f"refresh workers --canary 50 --bake 300 {GO}"
    handover(world, f"{command} --timeout 1")
    bypass(world)
    world.run_until(lambda: world.group.refresh.paused_at)
    del world.group.tags[BYPASS_TAG]
    world.run(70)
    unchecked = set(world.in_service()) - old
    ended = handover(world, command)
    (refresh,) = ended.json["refreshes"]

    assert (ended.code, refresh["replaced"]) == (1, 4)
    assert unchecked & set(unconfirmed(refresh))


@pytest.mark.parametrize(("then", "replaced"), [("", 4), ("--cancel", 2)])
def test_a_second_run_counts_the_whole_refresh(then, replaced):
    world = World(nodes=4, tick=2)
    command = f"refresh workers --canary 50 --bake 600 {GO}"
    handover(world, f"{command} --timeout 1")
    world.run_until(lambda: world.group.refresh.paused_at)
    world.run(300)
    ended = handover(world, f"{command} {then}")

    assert (ended.code, ended.json["refreshes"][0]["replaced"]) == (0, replaced)


def test_a_rollback_leaves_nothing_replaced_and_says_what_it_undid():
    world = World(nodes=4, tick=2)
    once(
        world,
        lambda: world.group.refresh and world.group.refresh.paused_at,
        lambda: world.autoscaling.raised_alarms.add("errors"),
    )
    options = "--template-version 2 --canary 50 --alarm errors --force --yes"
    ended = handover(world, f"refresh workers {options}")

    assert "Nodes: 0 replaced, 2 replaced and rolled back" in ended.out


def test_bypass_on_names_a_running_refresh_and_how_to_stop_it():
    world = World(tick=2)
    assert "refresh" not in handover(world, "bypass on", stdin="n\n").err
    world.refresh()
    asked = handover(world, "bypass on", stdin="n\n")
    done = handover(world, "bypass on --yes --json")

    assert "goes on unprotected" in asked.err
    assert "handover refresh workers --cancel" in asked.err
    assert done.json["refreshing"] == ["workers"]


def reminders(ended, words):
    return re.findall(rf"^Still waiting[^\n]*{words}[^\n]*$", ended.err, re.M)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--warmup 900", "to warm up"),
        ("--bake 900", "the bake of 15 min"),
        ("--canary 30 --bake 900", "the pause of 15 min 0 s at a checkpoint"),
    ],
)
def test_a_refresh_that_waits_only_for_auto_scaling_says_why_each_minute(options, words):
    ended = handover(World(nodes=2, tick=2), f"refresh workers {options} --timeout 700 {GO}")
    said = reminders(ended, words)

    assert 5 <= len(said) <= 12
    assert re.search(r"\(([4-9]|1\d) min \d+ s\)", said[-1])


def test_a_refresh_names_the_protected_instance_that_it_waits_for():
    world = World(nodes=2, tick=2)
    world.member(protected := world.in_service()[0]).protected = True
    ended = handover(world, f"refresh workers --timeout 500 {GO}")

    assert reminders(ended, f"{protected} to lose its scale-in protection")


@pytest.mark.parametrize("command", ["refresh workers", "replace {}"])
def test_a_blocked_drain_is_named_each_minute(command):
    world, stuck = with_stuck_node()
    ended = handover(world, f"{command.format(stuck)} --timeout 600 {GO}")

    assert len(reminders(ended, f"{world.node_name(stuck)}, which is waiting for PodDis")) >= 5


def test_a_wait_for_an_attached_balancer_is_named_without_any_record():
    bypass(world := World(tick=2))
    world.web.delay = 300
    ended = handover(world, f"replace {(leaving := world.in_service()[0])} {GO}")

    assert reminders(ended, f"attached load balancers to drain {leaving}")


def test_a_refresh_has_an_end_time_once_it_has_ended():
    world = World(nodes=2, tick=2)
    world.refresh()
    autoscaling = Simulated(world).autoscaling
    assert "EndTime" not in autoscaling.latest_refresh("workers")
    world.run_until(lambda: not world.group.refresh)
    ended_at = world.now
    world.run(60)

    assert ended_at - 3 <= autoscaling.latest_refresh("workers")["EndTime"].timestamp() <= ended_at
