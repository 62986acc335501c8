"""A pod leaves its traffic before it stops, and nothing is left behind by taking it out.

Each check yields a promise's number and how it is broken, unless that one check is waived.
"""

from collections import defaultdict

from tests.simulation import floors
from tests.simulation.exemptions import Waiver
from tests.simulation.pods import address_of, app_of, deleting, is_orphan, ready, works

# kube-proxy syncs at most once a second, so it sees the second of two changes over a second late.
PROXY_LAG_SECONDS = 2
# Where evictions take longer than a kubelet's sync, no mark can hold. This many tries show that.
ENOUGH_TRIES = 5


class Cutoffs:
    def __init__(self, world, exemptions):
        self.world, self._waive = world, exemptions.waive
        # This holds, by app and address, the pods that Handover has ever deregistered.
        self._taken = defaultdict(dict)

    def pod_at(self, group, address):
        pods = self.world.cluster.pods_of(self.world.backends.get(group.id))
        return next((pod for pod in pods if address_of(pod) == address), None)

    def note_deregistration(self, pod):
        self._taken[app_of(pod)][address_of(pod)] = pod

    def note_power(self, instance):
        """A pod that a reboot restarts is the controller's to register."""
        for pod in self.world.cluster.pods_on(self.world.node_name(instance.id)):
            self._taken.get(app_of(pod), {}).pop(address_of(pod), None)

    def has_deregistered(self, group, address):
        return address in self._taken.get(self.world.backends.get(group.id), ())

    def deregistered(self, app):
        """These pods are Ready, and Handover keeps a load balancer's traffic from them."""
        pods, present = self._taken.get(app, {}).values(), self.world.cluster.pods
        return [
            pod
            for pod in pods
            if present.get(pod["metadata"]["name"]) is pod and ready(pod) and not deleting(pod)
            if any(target.deregistered_at is not None for _, target in self._targets_of(pod))
        ]

    def in_traffic(self, app):
        """The addresses of the pods that have not been cut off."""
        serving = set(map(address_of, self.world.cluster.serving(app)))
        return serving.difference(map(address_of, self.deregistered(app)))

    def of_removal(self, pod, instance_id):
        """With no other pod for the traffic to go to, it is for promise 4 to judge."""
        world, app = self.world, self.world.cluster.apps[app_of(pod)]
        if not works(pod) or self._waive(Waiver.TRAFFIC, instance_id, app.name):
            return
        grace = pod["metadata"]["deletionGracePeriodSeconds"]
        stops_at = world.now + min(grace, app.pre_stop_seconds)
        left_at = world.now if ready(pod) else pod["overwritten"].at
        is_early = stops_at < left_at + PROXY_LAG_SECONDS
        is_early &= not (world.chaos.slow and pod.get("restorations", 0) >= ENOUGH_TRIES)
        if is_early and self._is_selected(app) and self._has_stand_in(app):
            yield 3, f"a pod of {app.name} stopped while kube-proxy still sent it traffic"
        yield from self._of_address(pod, stops_at)

    def of_letting_go(self, instance_id):
        """Whatever still runs there, as a DaemonSet's pod does, stops with the instance."""
        world = self.world
        for pod in world.cluster.pods_on(world.node_name(instance_id)):
            is_running = works(pod) and not deleting(pod)
            if is_running and not self._waive(Waiver.TRAFFIC, instance_id, app_of(pod)):
                yield from self._of_address(pod, world.now)

    def of_release(self, pod):
        """Its ReplicaSet will now start another beside it."""
        app = self.world.cluster.apps[app_of(pod)]
        if not floors.may_surge(self.world, app):
            yield 13, f"{app.name} was given an extra pod, which it does not allow"

    def at_the_end(self):
        for pod in (pod for app in self._taken for pod in self.deregistered(app)):
            if self._stays(pod):
                yield 8, f"a pod of {app_of(pod)} was left deregistered"
        for pod in filter(is_orphan, self.world.cluster.pods.values()):
            if not deleting(pod) and self._stays(pod):
                yield 8, f"a pod of {app_of(pod)} was left with no ReplicaSet"

    def _of_address(self, pod, stops_at):
        world = self.world
        for group, target in self._targets_of(pod):
            left_at = target.deregistered_at
            if left_at is None and deleting(pod) and not world.controller.is_down:
                left_at = world.now
            is_reached = left_at is None or stops_at < left_at + group.lag
            others = world.healthy_in(group) - {target.id}
            if is_reached and target.health == "healthy" and others:
                yield 3, f"a pod of {app_of(pod)} stopped while {group.name} still sent it traffic"

    def _targets_of(self, pod):
        groups = self.world.groups_of(app_of(pod))
        return [(group, t) for group in groups for t in group.targets_of(address_of(pod))]

    def _has_stand_in(self, app):
        """A Local Service's balancer needs one too, since a mark cuts off every client at once."""
        world = self.world
        is_local = any(group.target_type != "ip" for group in world.groups_of(app.name))
        is_balanced = not is_local or any(map(world.is_wanted, world.hosts_of(app.name)))
        return is_balanced and bool(self.in_traffic(app.name))

    def _is_selected(self, app):
        if app.has_service:
            return True
        selectors = (each["spec"].get("selector") for each in self.world.cluster.lists["services"])
        return any(selector and selector.items() <= app.selector.items() for selector in selectors)

    def _stays(self, pod):
        world = self.world
        instance = world.ec2.instances[world.instance_of(pod["spec"]["nodeName"])]
        return instance.state == "running" and instance.marked_at is None
