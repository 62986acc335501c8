"""The lab's Auto Scaling, held to what AWS documents and to what others have recorded there."""

import pytest

from handover_lab.aws.account import Account
from handover_lab.aws.basics import AwsError, Unknowns
from handover_lab.aws.groups import LAUNCHING, TERMINATING, AutoScalingGroup, Hook

LAUNCH_FIRST = {"MinHealthyPercentage": 100, "MaxHealthyPercentage": 100}


class Bench:
    """One group in virtual time, with a termination hook that only the test answers."""

    def __init__(self, size=1, **unknowns):
        self.now = 1_800_000_000
        self.account = Account(lambda: self.now, Unknowns(**unknowns))
        self.model = self.account.autoscaling
        self.group = self.model.add(
            AutoScalingGroup(
                "workers",
                size,
                boot_seconds=5,
                warmup_seconds=10,
                launch_proceed_seconds=2,
                terminate_proceed_seconds=40,
                refresh_pending_seconds=9,
            )
        )
        self.run(30)
        self.ids = list(self.group.members)
        self.group.hooks["leave"] = Hook("leave", TERMINATING, heartbeat=300)

    def run(self, seconds):
        for _ in range(seconds):
            self.now += 1
            self.account.tick()

    def run_until(self, condition):
        """Returns the seconds that it took."""
        began_at = self.now
        while not condition():
            assert self.now < began_at + 7200
            self.run(1)
        return self.now - began_at

    def call(self, operation, **request):
        request["AutoScalingGroupName"] = self.group.name
        return self.account.call("autoscaling", operation, request)

    def refusal(self, operation, **request):
        with pytest.raises(AwsError) as refused:
            self.call(operation, **request)
        return refused.value.code

    def state(self, instance_id):
        reply = self.call("DescribeAutoScalingInstances", InstanceIds=[instance_id])
        return next((each["LifecycleState"] for each in reply["AutoScalingInstances"]), None)

    def terminate(self, instance_id):
        self.call(
            "TerminateInstanceInAutoScalingGroup",
            InstanceId=instance_id,
            ShouldDecrementDesiredCapacity=False,
        )
        self.run(1)

    def answer(self, instance_id, result="CONTINUE", hook="leave"):
        self.call(
            "CompleteLifecycleAction",
            InstanceId=instance_id,
            LifecycleHookName=hook,
            LifecycleActionResult=result,
        )
        self.run(1)

    def start(self, **preferences):
        desired = {"LaunchTemplate": {"LaunchTemplateId": self.group.template_id, "Version": "2"}}
        self.call(
            "StartInstanceRefresh",
            Preferences=LAUNCH_FIRST | preferences,
            DesiredConfiguration=desired,
        )

    def refresh(self):
        return self.call("DescribeInstanceRefreshes")["InstanceRefreshes"][0]

    def status(self):
        return self.refresh()["Status"]

    def set_policy(self, trigger):
        policy = {"RetentionTriggers": {"TerminateHookAbandon": trigger}}
        self.call("UpdateAutoScalingGroup", InstanceLifecyclePolicy=policy)

    def hold_a_launch(self):
        self.group.hooks["join"] = Hook("join", LAUNCHING)
        self.run_until(lambda: self.group.having("Pending:Wait"))
        return self.group.having("Pending:Wait")[0].id


def test_an_instance_stops_when_its_hook_ends_and_is_listed_for_a_while_longer():
    bench = Bench()
    (old,) = bench.ids
    bench.terminate(old)
    assert bench.account.ec2.is_running(old)

    bench.answer(old)

    assert (bench.state(old), bench.account.ec2.is_running(old)) == ("Terminating:Proceed", False)
    assert bench.run_until(lambda: bench.state(old) is None) == 40


def test_a_launch_proceeds_before_it_is_in_service_and_keeps_its_place_meanwhile():
    bench = Bench(size=0)
    bench.group.desired = 1
    new = bench.hold_a_launch()

    bench.answer(new, hook="join")

    assert bench.state(new) == "Pending:Proceed"
    assert bench.run_until(lambda: bench.state(new) == "InService") == 2
    assert list(bench.group.members) == [new]


def test_a_refresh_is_pending_at_first_and_scales_in_the_second_that_it_starts():
    bench = Bench()
    bench.start()
    bench.run(8)

    assert (bench.status(), list(bench.group.members)) == ("Pending", bench.ids)
    assert not bench.refresh().keys() & {"StartTime", "PercentageComplete", "InstancesToUpdate"}
    assert bench.refusal("StartInstanceRefresh") == "InstanceRefreshInProgress"

    bench.run(1)

    assert (bench.status(), bench.refresh()["StartTime"].timestamp()) == ("InProgress", bench.now)
    assert len(bench.group.having("Pending")) == 1


def test_a_pending_refresh_can_be_cancelled_twice_but_not_rolled_back():
    bench = Bench()
    bench.start()

    assert bench.refusal("RollbackInstanceRefresh") == "ActiveInstanceRefreshNotFound"
    assert bench.call("CancelInstanceRefresh") == bench.call("CancelInstanceRefresh")
    bench.run(30)

    assert (bench.status(), list(bench.group.members)) == ("Cancelled", bench.ids)
    assert bench.refusal("CancelInstanceRefresh") == "ActiveInstanceRefreshNotFound"


def test_one_replacement_counts_in_parts_and_bakes_only_once_the_old_instance_is_gone():
    bench = Bench()
    (old,) = bench.ids
    bench.start(BakeTime=60)
    seen = set()
    while bench.state(old) != "Terminating:Wait":
        bench.run(1)
        seen.add(bench.refresh().get("PercentageComplete"))
    assert seen - {None, 0} == {25, 50, 100}

    bench.answer(old)
    bench.run(39)
    assert (bench.status(), bench.refresh()["PercentageComplete"]) == ("InProgress", 100)

    bench.run(1)
    assert (bench.status(), bench.state(old)) == ("Baking", None)


def test_a_rollback_keeps_the_id_and_start_time_and_counts_back_down():
    bench = Bench(size=2)
    bench.group.hooks.clear()
    bench.start(BakeTime=600)
    bench.run_until(lambda: bench.status() == "Baking")
    before, turned_at = bench.refresh(), bench.now

    bench.call("RollbackInstanceRefresh")
    bench.run_until(lambda: bench.status() == "RollbackSuccessful")

    after = bench.refresh()
    assert all(after[key] == before[key] for key in ("InstanceRefreshId", "StartTime"))
    assert "RollbackDetails" not in before
    assert after["RollbackDetails"]["RollbackStartTime"].timestamp() == turned_at
    assert after["RollbackDetails"]["PercentageCompleteOnRollback"] == 100
    assert after["PercentageComplete"] == 0
    assert [member.version for member in bench.group.members.values()] == ["1", "1"]


@pytest.mark.parametrize(("waits", "status"), [(True, "Cancelling"), (False, "Cancelled")])
def test_a_cancel_leaves_a_held_launch_alone_and_waits_for_it_unless_told_not_to(waits, status):
    bench = Bench()
    bench.start()
    new = bench.hold_a_launch()

    bench.call("CancelInstanceRefresh", WaitForTransitioningInstances=waits)
    assert (bench.status(), "EndTime" in bench.refresh()) == (status, not waits)
    bench.run(60)

    assert (bench.status(), bench.state(new)) == (status, "Pending:Wait")
    if waits:
        assert bench.refusal("StartInstanceRefresh") == "InstanceRefreshInProgress"
    else:
        bench.start()
        assert bench.status() == "Pending"


def test_scaling_in_takes_the_oldest_template_version_before_the_oldest_instance():
    bench = Bench(size=3)
    for instance_id, version in zip(bench.ids, ("10", "9", "10"), strict=True):
        bench.group.members[instance_id].version = version

    bench.group.desired = 2
    bench.run(2)

    assert list(map(bench.state, bench.ids)) == ["InService", "Terminating:Wait", "InService"]


@pytest.mark.parametrize(
    ("late_counts", "at_first", "at_last", "state"),
    [
        (True, "terminate", "retain", "Terminating:Retained"),
        (True, "retain", "terminate", "Terminating:Proceed"),
        (False, "terminate", "retain", "Terminating:Proceed"),
        (False, "retain", "terminate", "Terminating:Retained"),
    ],
)
def test_a_policy_that_changes_during_a_hook_may_count_or_not(
    late_counts, at_first, at_last, state
):
    bench = Bench(late_retain_counts=late_counts)
    (old,) = bench.ids
    bench.set_policy(at_first)
    bench.terminate(old)

    bench.set_policy(at_last)
    bench.answer(old, "ABANDON")

    assert bench.state(old) == state


def test_the_template_cannot_change_while_a_rollback_runs():
    bench = Bench()
    bench.group.hooks.clear()
    bench.start(BakeTime=600)
    bench.run_until(lambda: bench.status() == "Baking")
    bench.call("RollbackInstanceRefresh")
    template = {"LaunchTemplateId": bench.group.template_id, "Version": "3"}

    assert bench.refusal("UpdateAutoScalingGroup", LaunchTemplate=template) == "ValidationError"

    bench.run_until(lambda: bench.status() == "RollbackSuccessful")
    bench.call("UpdateAutoScalingGroup", LaunchTemplate=template)
    assert bench.group.launch_version == "3"


def test_an_update_that_the_lab_does_not_model_is_refused_rather_than_ignored():
    assert Bench().refusal("UpdateAutoScalingGroup", MaxSize=9) == "InvalidAction"


def with_a_retained_instance(size=1):
    bench = Bench(size)
    bench.set_policy("retain")
    bench.terminate(bench.ids[0])
    bench.run_until(lambda: bench.state(bench.ids[0]) == "Terminating:Retained")
    return bench, bench.ids[0]


def test_a_timeout_retains_an_instance_which_is_replaced_and_outlasts_the_policy():
    bench, kept = with_a_retained_instance()

    bench.set_policy("terminate")
    bench.run(600)

    assert (bench.state(kept), bench.account.ec2.is_running(kept)) == ("Terminating:Retained", True)
    assert len(bench.group.having("InService")) == 1


@pytest.mark.parametrize(
    ("result", "state"), [("ABANDON", "Terminating:Retained"), ("CONTINUE", "Terminating:Proceed")]
)
def test_terminating_a_retained_instance_raises_a_new_hook(result, state):
    bench, kept = with_a_retained_instance()

    bench.terminate(kept)
    assert len({action.token for action in bench.model.actions}) == 2
    bench.answer(kept, result)

    assert (bench.state(kept), bench.group.desired) == (state, 1)


def test_a_retained_instance_cannot_take_the_desired_capacity_down_with_it():
    bench, kept = with_a_retained_instance()

    code = bench.refusal(
        "TerminateInstanceInAutoScalingGroup", InstanceId=kept, ShouldDecrementDesiredCapacity=True
    )

    assert (code, bench.state(kept)) == ("ValidationError", "Terminating:Retained")


def test_an_abandoned_return_to_the_warm_pool_is_retained():
    bench = Bench()
    (old,) = bench.ids
    bench.set_policy("retain")
    bench.group.reuses_instances, bench.group.desired = True, 0
    bench.run(2)

    bench.answer(old, "ABANDON")

    assert (bench.state(old), bench.group.in_transition) == ("Warmed:Pending:Retained", [])


@pytest.mark.parametrize(
    ("choice", "status", "state"),
    [
        ("Wait", "Failed", "Standby"),
        ("Ignore", "Successful", "Standby"),
        ("Terminate", "Successful", None),
    ],
)
def test_a_refresh_replaces_the_others_whatever_it_does_about_standby(choice, status, state):
    bench = Bench(size=2)
    bench.group.hooks.clear()
    bench.model.enter_standby(bench.group, bench.ids[0])
    bench.run(30)
    bench.start(StandbyInstances=choice)

    seconds = bench.run_until(lambda: "EndTime" in bench.refresh())

    assert (bench.status(), bench.state(bench.ids[0])) == (status, state)
    assert (seconds > 3600) == (choice == "Wait")
    assert [member.version for member in bench.group.having("InService")] == ["2", "2"]


def test_a_force_delete_takes_protected_and_retained_instances_and_waits_for_their_hooks():
    bench, _ = with_a_retained_instance(size=2)
    bench.group.members[bench.ids[1]].protected = True
    everyone = list(bench.group.members)
    bench.set_policy("terminate")

    bench.call("DeleteAutoScalingGroup", ForceDelete=True)
    bench.run(120)

    (group,) = bench.call("DescribeAutoScalingGroups")["AutoScalingGroups"]
    assert group["Status"] == "Delete in progress"
    assert (group["MinSize"], group["MaxSize"], group["DesiredCapacity"]) == (0, 0, 0)
    assert list(map(bench.state, everyone)) == ["Terminating:Wait"] * 3
    for instance_id in everyone:
        bench.answer(instance_id)
    assert bench.run_until(lambda: not bench.model.groups) == 40


def test_a_force_delete_ends_a_hook_that_was_already_open():
    bench = Bench()
    (old,) = bench.ids
    bench.terminate(old)

    bench.call("DeleteAutoScalingGroup", ForceDelete=True)
    bench.run(1)

    assert bench.state(old) == "Terminating:Proceed"


def test_a_group_that_retains_cannot_be_deleted_by_force_even_when_it_is_empty():
    bench = Bench(size=0)
    bench.set_policy("retain")

    assert bench.refusal("DeleteAutoScalingGroup", ForceDelete=True) == "ValidationError"


def test_a_group_with_instances_can_be_deleted_only_by_force():
    assert Bench().refusal("DeleteAutoScalingGroup") == "ResourceInUse"
