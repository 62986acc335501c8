"""The commands, where groups are found by their tag or have gone."""

from handover.decide.groups import hooks
from handover.errors import Unavailable
from handover.model.action import Outcome
from handover.names import BYPASS_TAG, LAUNCH_HOOK
from handover_lab.aws.groups import AutoScalingGroup
from tests.cli.simulated import Simulated, handover
from tests.simulation.exemptions import Waiver
from tests.simulation.helpers import leave, vault
from tests.simulation.test_discovery import SWEEP_SECONDS, TAG, hooked, untag
from tests.simulation.world import World


def test_an_operators_release_raises_no_alarm():
    world = World(apps=[vault()], nodes=4)
    stuck = leave(world, "vault")
    world.promises.exemptions.grant(Waiver.BUDGET, app="vault")
    world.run(30)
    assert handover(world, f"release {stuck} --yes").code == 0
    world.run_until(lambda: not world.action(stuck).is_open)

    assert world.action(stuck).reason.startswith("released by an operator while waiting for")
    assert world.count(Outcome.TAKEN) == 0


def test_a_bypass_finds_tagged_groups_without_the_table_and_keeps_whose_hooks_they_are():
    world = hooked()
    hook = world.group.hooks[LAUNCH_HOOK]
    world.down = {"dynamodb"}
    assert handover(world, "bypass on --yes --json").json["groups"] == ["workers"]
    world.down = set()
    world.run(SWEEP_SECONDS)
    assert (hook.heartbeat, hook.default_result) == (300, "CONTINUE")

    handover(world, "bypass off --yes")
    assert (hook.heartbeat, hook.default_result) == (1800, "ABANDON")
    assert hook.metadata == hooks.mark("simulation", hooks.BY_SWEEP)
    assert [group["name"] for group in handover(world, "status --json").json["groups"]] == [
        "workers"
    ]


def test_a_group_that_has_gone_and_a_bad_tag_are_findings():
    world = World()
    world.group.tags["node-handover/drain_timeout_seconds"] = "1h"
    (connection := Simulated(world)).also_lists("gone")
    findings = handover(world, "doctor --json", connection=connection).json

    assert {("missing-group", "group gone"), ("bad-tag", "group workers")} <= {
        (finding["check"], finding["subject"]) for finding in findings
    }


def test_release_all_reaches_a_group_whose_tag_has_gone():
    world = hooked(apps=[vault()], nodes=4)
    stuck = leave(world, "vault")
    world.promises.exemptions.grant(Waiver.BUDGET, app="vault")
    world.run(30)
    untag(world)

    assert handover(world, "release --all --yes").out == f"{stuck} released\n"


def test_a_group_that_refuses_a_bypass_does_not_keep_it_from_the_rest():
    world = hooked()
    world.autoscaling.add(AutoScalingGroup("going", tags=dict(TAG)))

    class Refusing(Simulated):
        def call(self, service, operation, /, **parameters):
            if operation == "CreateOrUpdateTags" and parameters["Tags"][0]["ResourceId"] == "going":
                raise Unavailable("the group is pending delete", "ValidationError")
            return super().call(service, operation, **parameters)

    ended = handover(world, "bypass on --yes --json", connection=Refusing(world))

    assert (ended.code, world.group.tags.get(BYPASS_TAG)) == (2, "true")
    assert (ended.json["groups"], "going" in ended.err) == (["workers"], True)
