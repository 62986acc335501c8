"""The thirteen promises, checked against the world's own state and never against Handover's."""

import re

from handover.names import EXCLUSION_LABEL, LEAVING_LABEL, SCALE_DOWN_LABEL
from tests.simulation import invariants
from tests.simulation.cutoffs import Cutoffs
from tests.simulation.deadlines import Deadlines
from tests.simulation.departures import Departures
from tests.simulation.endings import Endings
from tests.simulation.exemptions import Exemptions, Waiver
from tests.simulation.faults import Faults
from tests.simulation.losses import Losses
from tests.simulation.manual import SPOT_SECONDS
from tests.simulation.obstacles import Obstacles
from tests.simulation.outages import QUEUES, Outages
from tests.simulation.pods import app_of, deleting, is_orphan, ready, works
from tests.simulation.queues import REDELIVERING_SECONDS
from tests.simulation.recovery import Recovery
from tests.simulation.reports import Reports
from tests.simulation.stops import Stops
from tests.simulation.trouble import Trouble
from tests.simulation.waits import Waits


class Broken(AssertionError):
    def __init__(self, promise, how):
        super().__init__(f"promise {promise}: {how}")
        self.promise, self.how = promise, how

    def __reduce__(self):
        """So that it can leave a soak's process."""
        return Broken, (self.promise, self.how), self.__dict__


def excluded(node):
    return node["metadata"]["labels"].get(EXCLUSION_LABEL, "false") != "false"


class Promises:
    def __init__(self, world):
        self.world = world
        self.foreign_marks = {}  # This holds what someone else put on each node.
        self.deadlines, self.waits = Deadlines(world), Waits(world)
        self.exemptions = Exemptions(world, self.deadlines)
        self.cutoffs = Cutoffs(world, self.exemptions)
        self.departures = Departures(world, self.exemptions, self.waits, self.cutoffs)
        self.losses = Losses(world, self.deadlines, self.exemptions)
        self.faults, self.obstacles = Faults(world), Obstacles(world)
        self.recovery, self.stops = Recovery(world), Stops(world)
        self.outages, self.endings = Outages(world), Endings(world)
        self.trouble = Trouble(world, self.outages, self.endings)
        self.reports = Reports(world, self.endings)
        # These hook tokens and instances have been judged.
        self._timed_out, self._reclaimed = set(), set()
        self._cordoned_in_service = set()  # These instances belong to a failed refresh.
        # An exception that matches one of these patterns may leave a handler.
        self.expected_errors = []
        self.expected_timeouts = set()  # These are the names of other owners' hooks.
        self.stops_at_first = True
        self.broken = {}  # If the run goes on after a breach, this holds when each was first seen.

    def _require(self, holds, promise, how):
        if not holds:
            if self.stops_at_first:
                raise Broken(promise, how)
            self.broken.setdefault(f"promise {promise}: {how}", self.world.now)

    def _forbid(self, breaches, promise):
        for how in breaches:
            self._require(False, promise, how)

    def _forbid_each(self, breaches):
        for promise, how in breaches:
            self._require(False, promise, how)

    def around_aws_call(self, service, operation, parameters):
        world, hooks = self.world, ()
        if operation == "CompleteLifecycleAction":
            member = world.member(parameters["InstanceId"])
            hooks = [hook for hook in member.actions if not hook.result] if member else ()
        answer = world.account.call(service, operation, parameters)
        for hook in (hook for hook in hooks if hook.result):
            self.endings.note_completion(hook)
        if operation == "PutItem" and (action := invariants.action_in(parameters["Item"])):
            invariants.check(action, world.now)
            if not action.is_open:
                self._forbid(self.reports.untruths(action), 12)
        return answer

    def after_error(self, error):
        self.world.errors.append(text := f"{type(error).__name__}: {error}")
        expected = any(re.match(pattern, text) for pattern in self.expected_errors)
        self._require(expected, 7, f"a handler raised {text}")

    def before_aws_call(self, operation, parameters):
        world = self.world
        if operation in ("RegisterTargets", "DeregisterTargets"):
            group = world.elb.groups.get(parameters["TargetGroupArn"])
            if group and group.target_type == "ip":
                for target in parameters["Targets"]:
                    self._before_address_change(operation, group, target["Id"])
                return
            for instance_id in (target["Id"] for target in parameters["Targets"]):
                if not (operation == "RegisterTargets" and self._is_made_up(instance_id, group)):
                    self._require_transition(instance_id, operation)
                if operation == "RegisterTargets":
                    is_ready = instance_id in world.booted
                    self._require(is_ready, 2, f"{instance_id} registered before Ready")
                elif group:
                    self._require_other_targets(instance_id, [group])
        elif operation == "CompleteLifecycleAction":
            self._before_completion(parameters["InstanceId"], parameters["LifecycleActionResult"])
        elif operation == "TerminateInstanceInAutoScalingGroup":
            instance = world.ec2.instances[parameters["InstanceId"]]
            is_due = any(event["Description"][0] != "[" for event in instance.events)
            self._require(is_due, 6, f"{instance.id} was terminated with no maintenance due")
        elif operation in ("CancelInstanceRefresh", "RollbackInstanceRefresh"):
            group = world.autoscaling.groups[parameters["AutoScalingGroupName"]]
            self._require(
                not group.refresh
                or self.stops.has_cause(group)
                or self.recovery.may_stop(group.refresh),
                9,
                f"the refresh of {group.name} was stopped for no lasting trouble",
            )
            is_rolling_back = group.refresh and group.refresh.status == "RollbackInProgress"
            is_cancel = operation == "CancelInstanceRefresh"
            self._require(not (is_cancel and is_rolling_back), 10, "a rollback was cancelled")
            waits = is_cancel and parameters.get("WaitForTransitioningInstances", True)
            self._require(not waits, 10, "a cancellation keeps the next refresh from starting")
            is_futile = not is_cancel and self.stops.has_no_earlier_version(group)
            self._require(not is_futile, 10, "a rollback goes to the version that failed")
            is_needless = not is_cancel and self.stops.is_rollback_needless(group)
            self._require(not is_needless, 10, "a rollback is for a workload's own fault")

    def around_cluster_write(self, method, path, body):
        cluster = self.world.cluster
        resource, name, _ = cluster.target_of(path)
        pod, node = cluster.pods.get(name), cluster.nodes.get(name)
        was_there = bool(pod) and not deleting(pod)
        was_ready, was_orphan = was_there and ready(pod), was_there and is_orphan(pod)
        was_excluded = bool(node) and excluded(node)
        was_owed = was_there and self.recovery.owes(cluster.apps[app_of(pod)])
        if was_there and method == "POST" and pod["spec"]["nodeName"]:
            self.trouble.note_eviction(self.world.instance_of(pod["spec"]["nodeName"]))
        answer = cluster.request(method, path, None, body)
        if resource == "nodes" and answer.ok:
            self._after_node_patch(node, was_excluded, body)
        elif resource == "pods" and was_there and deleting(pod):
            self._after_removal(pod, evicted=method == "POST", was_owed=was_owed)
        elif resource == "pods" and was_ready and not ready(pod):
            self._when_cut_off(pod, is_marked=True)
        elif resource == "pods" and was_there and is_orphan(pod) and not was_orphan:
            self._after_surge(pod, was_owed)
        return answer

    def before_work(self):
        self.faults.review()
        self.deadlines.review()
        self.exemptions.review()
        self.waits.review()
        self.stops.review()
        self._forbid(self.recovery.review(), 10)
        self._forbid(self.trouble.of_load(), 11)
        for instance_id in self.obstacles.review():
            excused = self.exemptions.waive(Waiver.PROGRESS, instance_id)
            self._require(excused, 9, f"{instance_id} waits for what cannot come")

    def after_tick(self):
        world = self.world
        for action in (action for action in world.autoscaling.actions if action.timed_out):
            if action.token not in self._timed_out:
                self._timed_out.add(action.token)
                self._after_timeout(action)
        for instance_id in self.endings.deaths.keys() - self._reclaimed:
            self._reclaimed.add(instance_id)
            marked_at = world.ec2.instances[instance_id].marked_at
            is_reclaimed = marked_at is not None and world.now >= marked_at + SPOT_SECONDS
            if is_reclaimed and world.settings.spot_interruptions:
                self._forbid(self.trouble.of_hard_end(instance_id, marked_at), 11)
        self._forbid_each(self.departures.of_budgets())

    def at_the_end(self):
        world = self.world
        self._require(
            all(action.result for action in world.autoscaling.actions), 7, "a hook is open"
        )
        # A message that cannot be sent on is left to SQS, which gives up on it in the end.
        is_given_up = self.outages.seconds(0, QUEUES) >= REDELIVERING_SECONDS
        is_kept = is_given_up or not world.queues.dead_letters
        self._require(is_kept, 7, "a message was dead-lettered")
        for action in world.actions():
            self._require(
                action.outcome and action.reason and not action.is_open,
                7,
                f"the {action.transition} of {action.instance_id} has no end",
            )
        self._forbid_each(self.cutoffs.at_the_end())

    def _before_address_change(self, operation, group, address):
        if operation == "RegisterTargets":
            is_undone = self.cutoffs.has_deregistered(group, address)
            self._require(is_undone, 8, f"{address} was registered, which Handover never took out")
        elif (pod := self.cutoffs.pod_at(group, address)) and not deleting(pod):
            self._when_cut_off(pod, is_marked=False)
            self.cutoffs.note_deregistration(pod)

    def _after_surge(self, pod, was_owed):
        instance_id = self.world.instance_of(pod["spec"]["nodeName"])
        self._require_transition(instance_id, "a surge")
        self._forbid_each(self.cutoffs.of_release(pod))
        self.recovery.took_pod(pod, instance_id, was_owed)

    def _when_cut_off(self, pod, *, is_marked):
        instance_id = self.world.instance_of(pod["spec"]["nodeName"])
        self._require_transition(instance_id, "a pod's cut-off")
        self._forbid_each(self.departures.of_cutting_off(pod, instance_id, is_marked=is_marked))

    def _after_timeout(self, hook):
        if hook.hook.name not in self.expected_timeouts:
            is_hard = self.trouble.explains_timeout(hook)
            self._require(is_hard, 7, f"the hook of {hook.instance_id} timed out")
            if "TERMINATING" in hook.hook.transition:
                self._forbid(self.trouble.of_hard_end(hook.instance_id, hook.started_at), 11)

    def _state(self, instance_id):
        member = self.world.member(instance_id)
        return member.state if member else "Terminated"

    def _is_made_up(self, instance_id, group):
        """It was let in unchecked. Auto Scaling registers a node only with attached groups."""
        hook = self.world.hook(instance_id)
        completion = hook and self.endings.completions.get(hook.token)
        is_named = group and group.arn in self.world.settings.target_group_arns
        return bool(is_named and completion and (completion.lack or completion.in_outage))

    def _require_transition(self, instance_id, what):
        reclaimed = self.world.ec2.instances[instance_id].marked_at is not None
        in_service = self._state(instance_id) == "InService"
        self._require(
            reclaimed or not in_service, 6, f"{what} for {instance_id}, which is in service"
        )

    def _before_completion(self, instance_id, result):
        world, state = self.world, self._state(instance_id)
        if state == "Pending:Wait" and result == "CONTINUE":
            self._before_admission(instance_id)
        elif state == "Pending:Wait":
            is_lost = world.ec2.instances[instance_id].marked_at is not None
            is_bad = is_lost or self.faults.condemn(instance_id)
            is_bad = is_bad or self.stops.allows_withdrawal(instance_id)
            promise = 11 if self.outages.seconds(world.hook(instance_id).started_at) else 9
            self._require(
                is_bad, promise, f"{instance_id} was abandoned for a fault that is not its own"
            )
            if not self.deadlines.may_be_abandoned(instance_id):
                self._before_letting_go(instance_id)
        elif state == "Warmed:Pending:Wait" and world.member(instance_id).origin == "EC2":
            self._require(result == "CONTINUE", 7, f"{instance_id} was kept out of the warm pool")
        elif state.endswith(":Wait"):
            self._before_termination(instance_id, result)

    def _before_admission(self, instance_id):
        waive, refresh = self.exemptions.waive, self.world.group_of(instance_id).refresh
        is_refreshing = refresh and refresh.status == "InProgress"
        is_unchecked = self.trouble.cannot_weigh(instance_id) and not is_refreshing
        if (lack := self.faults.lack(instance_id)) and not is_unchecked:
            how = f"{instance_id} let in before {lack}"
            self._require(waive(Waiver.FITNESS, instance_id), 1, how)
        stops = self.stops
        if stops.costs_an_old_node(instance_id) or stops.lets_a_bad_image_back(instance_id):
            how = f"{instance_id} was let in although its refresh had been stopped"
            self._require(waive(Waiver.HOLD, instance_id), 10, how)
        if missing := self.recovery.holding(instance_id):
            how = f"{instance_id} let in before {missing} came back"
            self._require(waive(Waiver.HOLD, instance_id), 10, how)

    def _before_termination(self, instance_id, result):
        world = self.world
        if result == "ABANDON" and self.deadlines.may_be_abandoned(instance_id):
            return
        if result == "CONTINUE" and self.endings.remains(instance_id).unwarned:
            what, since = f"{instance_id} was let go", world.hook(instance_id).started_at
            self._forbid(self.trouble.of_forcing(instance_id, what), 11)
            self._forbid(self.trouble.of_hard_end(instance_id, since), 11)
        self._before_letting_go(instance_id)

    def _before_letting_go(self, instance_id):
        self._forbid_each(self.departures.of_letting_go(instance_id))
        self._forbid(self.losses.of_letting_go(instance_id), 13)

    def _after_node_patch(self, node, was_excluded, patch):
        world, name = self.world, node["metadata"]["name"]
        instance_id = world.instance_of(name)
        is_excluded = excluded(node)
        labels = patch["metadata"].get("labels", {})
        if labels.get(LEAVING_LABEL) and self._state(instance_id) == "Pending:Wait":
            self.deadlines.note_withdrawal(instance_id)
            self.stops.note_withdrawal(instance_id)
        unmarked = any(labels.get(key, "kept") is None for key in (LEAVING_LABEL, SCALE_DOWN_LABEL))
        if unmarked or (was_excluded and not is_excluded):
            self._require(instance_id in world.booted, 2, f"{instance_id} admitted before Ready")
        elif is_excluded == was_excluded and self._may_cordon(instance_id):
            self._cordoned_in_service.add(instance_id)
        elif (
            instance_id not in self._cordoned_in_service
            or patch.get("spec", {}).get("unschedulable")
            or is_excluded
        ):
            self._require_transition(instance_id, f"patch {patch}")
        if is_excluded and not was_excluded:
            self._forbid_each(self.departures.of_beginning(instance_id))
            self._require_other_targets(instance_id, world.controlled)
        marks = self.foreign_marks.get(name, ())
        self._require(
            "cordon" not in marks or node["spec"].get("unschedulable"), 8, "cordon removed"
        )
        theirs = node["metadata"]["labels"].get(EXCLUSION_LABEL) == "theirs"
        self._require("label" not in marks or theirs, 8, "someone else's label was changed")

    def _may_cordon(self, instance_id):
        return self.recovery.is_being_replaced(instance_id) or self.recovery.may_cordon(instance_id)

    def _after_removal(self, pod, *, evicted, was_owed):
        world = self.world
        instance_id = world.instance_of(pod["spec"]["nodeName"])
        is_stuck = evicted and was_owed and not works(pod)
        if is_stuck and self.recovery.is_being_replaced(instance_id):
            return
        stays = self._state(instance_id) in ("Pending:Wait", "InService")
        if evicted and stays and self.recovery.may_move(pod, instance_id):
            self._forbid(self.losses.of_removal(pod, instance_id), 13)
            return
        self._require_transition(instance_id, "an eviction")
        self.recovery.took_pod(pod, instance_id, was_owed)
        if not evicted:
            self.endings.deleted_at[instance_id] = world.now
            what = f"{pod['metadata']['name']} was deleted"
            self._forbid(self.trouble.of_forcing(instance_id, what), 11)
        is_overdue = world.now >= self.deadlines.of(instance_id)
        if not evicted and is_overdue and not self.deadlines.is_released(instance_id):
            self.recovery.forced(instance_id)
        self._forbid_each(
            self.departures.of_removal(pod, instance_id, evicted=evicted, was_owed=was_owed)
        )
        self._forbid(self.losses.of_removal(pod, instance_id), 13)

    def _require_other_targets(self, instance_id, groups):
        for group in (group for group in groups if group in self.world.controlled):
            self.recovery.took_target(group, instance_id)
            self._forbid_each(self.departures.of_deregistration(instance_id, group))

    def is_reachable(self, group, instance_id):
        elb = self.world.elb
        if elb.states(group, instance_id):
            return True
        since = self.world.now - group.lag
        lags = any(target.deregistered_at > since for target in group.targets_of(instance_id))
        return lags and any(target.id == instance_id for target in elb.routable(group))
