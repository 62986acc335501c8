"""What the commands make of stored recoveries, in virtual time."""

import pytest

from handover.model.recovery import Awaited, Recovery
from tests.cli.simulated import Simulated, handover
from tests.simulation.world import World

GO = "--force --yes --json"
OLD = "i-0aaaaaaaaaaaaaaaa"
NAME = "Deployment default/shop"
REASON = f"{NAME} has 2 of 3 pods Ready: on node new-1, CrashLoopBackOff"
NEVER = 10**10


def store(world, instance_id=OLD, *, overdue=False, is_back=False, **changes):
    """Its next check is never due, so the workers leave it as the test wrote it."""
    state = Simulated(world).services().state
    shop = Awaited(before=3, workload=("Deployment", "default", "shop"), reason=REASON)
    shop = shop.but(is_overdue=overdue, holds_refresh=False)
    recovery = state.recoveries.get(instance_id) or Recovery(
        instance_id=instance_id,
        sequence=1,
        group="workers",
        node="old-1",
        began_at=world.clock(),
        expires_at=NEVER,
        due_at=NEVER,
        is_counted=True,
    )
    state.save_recovery(recovery.but(awaited=() if is_back else (shop,), **changes))


def test_status_names_what_has_not_come_back_and_a_recoverys_warnings():
    world = World()
    store(world, overdue=True)
    store(world, "i-0bbbbbbbbbbbbbbbb", is_back=True, warnings=("it fails on old nodes too",))
    store(world, "i-0cccccccccccccccc", is_back=True)
    store(world, "i-0dddddddddddddddd", is_followed=False)
    missing, warned = sorted(
        handover(world, "status --json").json["recoveries"], key=lambda each: each["instance_id"]
    )
    shown = " ".join(handover(world, "status").out.split())

    assert missing["not_recovered"] == [{"name": NAME, "reason": REASON, "overdue": True}]
    assert (warned["not_recovered"], warned["warnings"]) == ([], ["it fails on old nodes too"])
    assert f"old-1 Overdue: {REASON}" in shown
    assert "old-1 Warning: it fails on old nodes too" in shown


def test_status_gives_a_held_launch_no_deadline():
    world = World()
    world.image["joins"] = False
    world.group.desired += 1
    world.run(60)
    state = Simulated(world).services().state
    (launch,) = state.open_actions()
    state.save(launch.but(held_since=world.clock()))
    (shown,) = handover(world, "status --json").json["actions"]

    assert (shown["deadline"], shown["seconds_left"]) == (None, None)
    assert "none while held" in handover(world, "status").out
    assert (
        f"held since {shown['held_since']}" in handover(world, f"status {launch.instance_id}").out
    )


def in_turn(world, *steps):
    """Takes each step, a pair of a condition and an act, once its condition holds."""
    left = list(steps)

    def meddle():
        if left and left[0][0]():
            left.pop(0)[1]()

    world.meddlers.append(meddle)
    return left


def work(world, command):
    return f"replace {world.in_service()[0]}" if command == "replace" else "refresh workers"


@pytest.mark.parametrize("command", ["refresh", "replace"])
@pytest.mark.parametrize(("ending", "code"), [("is_back", 0), ("overdue", 1)])
def test_the_command_follows_until_everything_is_back_or_overdue(command, ending, code):
    world = World(tick=2)
    began = world.now
    left = in_turn(
        world,
        (lambda: world.now > began + 10, lambda: store(world)),
        (lambda: world.now > began + 1500, lambda: store(world, **{ending: True})),
    )
    ended = handover(world, f"{work(world, command)} --force --yes")

    assert (ended.code, left) == (code, [])
    assert f"Waiting for recovery: {REASON}" in ended.err
    assert (f"Overdue: {REASON}" in ended.out.replace("`", "")) is bool(code)
    assert (f"{NAME} did not come back in time" in ended.out) is bool(code)


@pytest.mark.parametrize("command", ["refresh", "replace"])
def test_a_scale_in_and_an_earlier_replacement_are_not_waited_for(command):
    world = World(tick=2)
    store(world, "i-0bbbbbbbbbbbbbbbb", overdue=True, new_since=1)
    world.run(10)
    in_turn(world, (lambda: True, lambda: store(world, is_followed=False)))

    assert handover(world, f"{work(world, command)} --timeout 1500 {GO}").code == 0


def test_what_was_overdue_when_the_refresh_ended_fails_it_even_if_it_comes_back_at_once():
    world = World(tick=2)
    in_turn(
        world,
        (lambda: world.group.refresh, lambda: None),
        (lambda: not world.group.refresh, lambda: store(world, overdue=True)),
    )

    class ComesBackOnceTheEndIsRead(Simulated):
        def call(self, service, operation, /, **parameters):
            reply = super().call(service, operation, **parameters)
            if "InstanceRefreshIds" in parameters and not world.group.refresh:
                store(world, is_back=True)
            return reply

    ended = handover(world, f"refresh workers {GO}", connection=ComesBackOnceTheEndIsRead(world))
    (refresh,) = ended.json["refreshes"]

    assert (ended.code, refresh["status"], refresh["not_recovered"]) == (1, "Successful", [])
    assert REASON in refresh["warnings"][-1]["text"]


@pytest.mark.parametrize("overdue", [False, True])
def test_a_second_run_after_the_refresh_has_ended_does_not_say_that_all_is_well(overdue):
    world = World(tick=2)
    store(world, overdue=overdue, refresh_id="earlier", new_since=1)
    world.run(10)
    ended = handover(world, f"refresh workers --outdated --timeout 120 {GO}")
    (refresh,) = ended.json["refreshes"]

    assert (ended.code, refresh["status"], refresh["timed_out"]) == (1, "Successful", not overdue)
    assert refresh["not_recovered"] == [{"name": NAME, "reason": REASON, "overdue": overdue}]


def test_a_second_replace_of_a_node_that_has_gone_follows_its_recovery():
    world = World(tick=2)
    command = f"replace {(gone := world.in_service()[0])} {GO}"
    assert handover(world, command).code == 0
    store(world, gone, overdue=True, is_followed=True, due_at=NEVER)
    again = handover(world, command)

    assert (again.code, again.json["status"]) == (1, "NotRecovered")
    assert f"Overdue: {REASON}" in " ".join(handover(world, f"status {gone}").out.split())


def test_a_table_that_is_down_at_the_end_is_no_success():
    world = World(tick=2)
    in_turn(
        world,
        (lambda: world.group.refresh, lambda: None),
        (lambda: not world.group.refresh, lambda: setattr(world, "down", {"dynamodb"})),
    )
    ended = handover(world, f"refresh workers {GO}")

    assert (ended.code, "does not say if everything is back" in ended.err) == (2, True)


def start(world, options):
    started = handover(world, f"refresh workers {options} --timeout 1 {GO}")
    return world.group.refreshes[0].preferences, " ".join(started.err.split())


@pytest.mark.parametrize("canary", ["", "--canary 50 --bake 60"])
def test_the_bake_covers_the_groups_recovery_timeout_and_the_last_drain(canary):
    def start_with(delay, tags):
        world = World()
        world.group.tags |= tags
        for balancer in world.account.elb.groups.values():
            balancer.delay = delay
        return start(world, f"--template-version 2 {canary}")

    usual, _ = start_with(300, {})
    longer, said = start_with(1300, {"node-handover/recovery_timeout_seconds": "1800"})

    assert 600 + 300 < usual["BakeTime"] < 18 * 60
    assert longer["BakeTime"] == usual["BakeTime"] + 1200 + 1000
    assert longer.get("CheckpointDelay") == (60 if canary else None)
    assert "at the end, so that it can still be rolled back" in said


@pytest.mark.parametrize(
    ("options", "bake", "warns"),
    [
        ("--template-version 2 --bake 0", 0, True),
        ("--template-version 2 --bake 7200", 7200, False),
        ("--bake 5", 5, False),
        ("", None, False),
    ],
)
def test_no_bake_is_added_to_one_that_was_given_or_where_nothing_rolls_back(options, bake, warns):
    preferences, said = start(World(), options)

    assert (preferences.get("BakeTime"), "Warning: --bake" in said) == (bake, warns)


def test_no_bake_is_added_if_nothing_is_outdated_or_aws_cannot_roll_back():
    current, irreversible = World(), World()
    for member in current.group.members.values():
        member.version = "2"
    irreversible.group.template_version = "$Latest"

    assert "BakeTime" not in start(current, "--template-version 2 --outdated")[0]
    assert "BakeTime" not in start(irreversible, "--template-version 2")[0]
