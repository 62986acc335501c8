"""The eight promises, checked against the world's own state and never against Handover's."""

from handover.names import EXCLUSION_LABEL, LEAVING_LABEL
from tests.simulation.cluster import app_of, deleting, ready


class Broken(AssertionError):
    def __init__(self, promise, how):
        super().__init__(f"promise {promise}: {how}")
        self.promise, self.how = promise, how

    def __reduce__(self):
        """So that it, and the case that Hypothesis notes on it, can leave a soak's process."""
        return Broken, (self.promise, self.how), self.__dict__


def require(holds, promise, how):
    if not holds:
        raise Broken(promise, how)


def excluded(node):
    return node["metadata"]["labels"].get(EXCLUSION_LABEL, "false") != "false"


class Promises:
    def __init__(self, world):
        self.world = world
        self.foreign_marks = {}  # by node name: what someone else put there
        self.gave_way = False  # a deadline has passed, and promises 3 to 5 with it
        self._served = set()  # instances that have been Ready and healthy at once since they booted

    def before_aws_call(self, operation, parameters):
        world = self.world
        if operation in ("RegisterTargets", "DeregisterTargets"):
            instance_id = parameters["Targets"][0]["Id"]
            self._require_transition(instance_id, operation)
            if operation == "RegisterTargets":
                require(instance_id in world.booted, 2, f"{instance_id} registered before Ready")
            else:
                self._require_other_targets(
                    instance_id, [world.elb.groups[parameters["TargetGroupArn"]]]
                )
        elif operation == "CompleteLifecycleAction":
            self._before_completion(parameters["InstanceId"], parameters["LifecycleActionResult"])

    def around_cluster_write(self, method, path, body):
        cluster = self.world.cluster
        resource, name, _ = cluster.target_of(path)
        pod, node = cluster.pods.get(name), cluster.nodes.get(name)
        was_there = bool(pod) and not deleting(pod)
        was_excluded = bool(node) and excluded(node)
        answer = cluster.request(method, path, None, body)
        if resource == "nodes" and answer.ok:
            self._after_node_patch(node, was_excluded, body)
        elif resource == "pods" and was_there and deleting(pod):
            self._after_removal(pod, evicted=method == "POST")
        return answer

    def after_tick(self):
        world = self.world
        self._served &= world.booted
        for instance_id in world.booted - self._served:
            gates = [
                group
                for group in world.gates
                if world.elb.states(group, instance_id) != {"healthy"}
            ]
            if not gates and ready(world.node_of(instance_id)):
                self._served.add(instance_id)
        for action in world.autoscaling.actions:
            require(not action.timed_out, 7, f"the hook of {action.instance_id} timed out")
        for app in () if self.gave_way else world.cluster.apps.values():
            serving = len(world.cluster.serving(app.name))
            require(serving >= app.min_available, 5, f"{app.name} is down to {serving} pods")

    def at_the_end(self):
        world = self.world
        require(all(action.result for action in world.autoscaling.actions), 7, "a hook is open")
        require(not world.queues.dead_letters, 7, "a message was dead-lettered")
        for action in world.actions():
            require(
                action.outcome and action.reason and not action.is_open, 7, f"{action} has no end"
            )

    def _state(self, instance_id):
        member = self.world.group.members.get(instance_id)
        return member.state if member else "Terminated"

    def _require_transition(self, instance_id, what):
        reclaimed = self.world.ec2.instances[instance_id].marked_at is not None
        in_service = self._state(instance_id) == "InService"
        require(reclaimed or not in_service, 6, f"{what} for {instance_id}, which is in service")

    def _is_excused(self, instance_id):
        """Its deadline has passed, it is dead, or an operator or Spot has taken over."""
        world = self.world
        member = world.group.members.get(instance_id)
        started = member.actions[0].started_at if member and member.actions else world.now
        settings, launching = world.settings, self._state(instance_id) == "Pending:Wait"
        launch_limit = settings.launch_timeout_seconds
        limit = (
            launch_limit + min(300, launch_limit) if launching else settings.drain_timeout_seconds
        )
        excused = (
            world.now >= started + limit
            or world.ec2.instances[instance_id].marked_at is not None
            or not world.ec2.is_running(instance_id)
            or settings.dry_run
            or "node-handover/bypass" in world.group.tags
        )
        self.gave_way |= excused
        return excused

    def _before_completion(self, instance_id, result):
        world, state = self.world, self._state(instance_id)
        if state == "Pending:Wait" and result == "CONTINUE":
            waived = world.settings.on_launch_timeout == "continue" or self._is_excused(instance_id)
            require(waived or instance_id in self._served, 1, f"{instance_id} let in too early")
        elif state == "Warmed:Pending:Wait" and world.group.members[instance_id].origin == "EC2":
            require(result == "CONTINUE", 7, f"{instance_id} was kept out of the warm pool")
        elif state.endswith(":Wait") and not self._is_excused(instance_id):
            for group in world.elb.groups.values():
                require(
                    not self._is_reachable(group, instance_id), 3, f"{instance_id} in {group.name}"
                )
            node = world.node_of(instance_id)
            if node and not world.leftovers_expected:
                require(not world.cluster.pods_on(node["metadata"]["name"]), 3, "pods were left")
                require(not node["status"]["volumesAttached"], 3, "volumes were left")

    def _after_node_patch(self, node, was_excluded, patch):
        world, name = self.world, node["metadata"]["name"]
        instance_id = node["spec"]["providerID"].rpartition("/")[2]
        is_excluded = excluded(node)
        unmarked = patch["metadata"].get("labels", {}).get(LEAVING_LABEL, "kept") is None
        if unmarked or (was_excluded and not is_excluded):
            require(instance_id in world.booted, 2, f"{instance_id} admitted before Ready")
        else:
            self._require_transition(instance_id, f"patch {patch}")
        if is_excluded and not was_excluded:
            self._require_other_targets(instance_id, world.controlled)
        marks = self.foreign_marks.get(name, ())
        require("cordon" not in marks or node["spec"].get("unschedulable"), 8, "cordon removed")
        theirs = node["metadata"]["labels"].get(EXCLUSION_LABEL) == "theirs"
        require("label" not in marks or theirs, 8, "someone else's label was changed")

    def _after_removal(self, pod, *, evicted):
        world, app = self.world, self.world.cluster.apps[app_of(pod)]
        instance_id = world.instance_of(pod["spec"]["nodeName"])
        self._require_transition(instance_id, "an eviction")
        if self._is_excused(instance_id):
            return
        require(evicted, 5, f"{pod['metadata']['name']} was deleted before the deadline")
        others = world.cluster.serving(app.name)
        if ready(pod) and app.replicas > 1 and not self.gave_way and world.has_room():
            require(others, 4, f"the last pod of {app.name} was evicted")
        if app.name == "ingress" and self._is_reachable(world.ingress, instance_id):
            # The exception: all of the Service's pods are here, and one must go first.
            elsewhere = [p for p in others if p["spec"]["nodeName"] != pod["spec"]["nodeName"]]
            require(not elsewhere, 3, f"a Local pod left {instance_id} before its target drained")

    def _require_other_targets(self, instance_id, groups):
        world = self.world
        if self._is_excused(instance_id) or self.gave_way or not world.has_room():
            return
        for group in (group for group in groups if group in world.controlled):
            healthy = {
                t.id for t in group.targets.values() if world.elb.state(group, t) == "healthy"
            }
            serving = {found for found in healthy if world.passes_check(group, found)}
            staying = serving & world.wanted_by_controller() - {instance_id}
            if instance_id in serving and world.cluster.apps["ingress"].replicas > 1:
                require(staying, 4, f"the last healthy target of {group.name} was taken")

    def _is_reachable(self, group, instance_id):
        elb = self.world.elb
        routed = any(target.id == instance_id for target in elb.routable(group))
        return routed or bool(elb.states(group, instance_id))
