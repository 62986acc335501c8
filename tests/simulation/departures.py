"""Promises 3 to 5, and 10: what may be taken from a leaving node, and what may be left on it.

Each check yields a promise's number and how it is broken, unless that one check is waived.
"""

from handover.names import KEEP_LAST_ANNOTATION
from tests.simulation import floors
from tests.simulation.exemptions import Waiver
from tests.simulation.order import Order
from tests.simulation.pods import address_of, app_of, deleting, works


class Departures:
    def __init__(self, world, exemptions, waits, cutoffs):
        self._cutoffs = cutoffs
        self.world, self._exemptions, self._waits = world, exemptions, waits
        self._waive, self._order = exemptions.waive, Order(world)

    def of_letting_go(self, instance_id):
        world, name = self.world, self.world.node_name(instance_id)
        for group in world.elb.groups.values():
            if world.elb.states(group, instance_id) - {"draining"}:
                if not self._waive(Waiver.DEREGISTRATION, instance_id):
                    yield 3, f"{instance_id} was let go while registered with {group.name}"
            elif self._reaches(group, instance_id):
                yield 3, f"{instance_id} was let go while it drained from {group.name}"
        if not world.node_of(instance_id):
            return
        for pod in world.cluster.movable_pods_on(name):
            waiver = Waiver.PODS_GONE if deleting(pod) else Waiver.STOPPING
            if not self._waive(waiver, instance_id, app_of(pod)):
                state = "had yet to stop" if deleting(pod) else "was never told to stop"
                yield 3, f"pods were left on {instance_id}: one of {app_of(pod)} {state}"
        is_attached = world.cluster.storage.attached_to(name)
        if is_attached and not self._waive(Waiver.VOLUMES_GONE, instance_id):
            yield 3, f"volumes were left on {instance_id}"
        yield from self._cutoffs.of_letting_go(instance_id)

    def of_removal(self, pod, instance_id, *, evicted, was_owed):
        app = self.world.cluster.apps[app_of(pod)]
        if self._waive(Waiver.BUDGET, instance_id, app.name):
            self._exemptions.note_unguarded(pod)
        elif not evicted:
            yield 5, f"{pod['metadata']['name']} was deleted before the deadline"
        yield from self.of_beginning(instance_id)
        if not self._waive(Waiver.ORDER, instance_id, app.name):
            yield from ((3, how) for how in self._order.breaches(pod))
        yield from self._of_local_pod(app, instance_id)
        yield from self._cutoffs.of_removal(pod, instance_id)
        yield from self._of_last_pod(pod, app, instance_id, was_owed)
        is_guarded = app.replicas > 1 and self._is_guarded(pod, app, instance_id)
        if is_guarded and self.world.promises.recovery.must_keep(app, instance_id):
            yield 10, f"{app.name} gave up another pod although it was short"

    def of_cutting_off(self, pod, instance_id, *, is_marked):
        """It is marked unready, or its address is deregistered. To its clients it has then gone."""
        app = self.world.cluster.apps[app_of(pod)]
        if self._waive(Waiver.BUDGET, instance_id, app.name):
            self._exemptions.note_unguarded(pod)
        yield from self.of_beginning(instance_id)
        if is_marked:
            yield from self._of_local_pod(app, instance_id)
        yield from self._of_last_pod(pod, app, instance_id, self.world.promises.recovery.owes(app))

    def of_beginning(self, instance_id):
        is_early = self._waits.awaits_replacement(instance_id)
        if is_early and not self._waive(Waiver.REPLACEMENT, instance_id):
            yield 4, f"{instance_id} began to drain before its replacement was in service"

    def of_deregistration(self, instance_id, group):
        app = self.world.backends.get(group.id)
        for promise, how in floors.breaches(self.world, group, instance_id):
            waiver = Waiver.LAST_TARGET if promise == 4 else Waiver.CUT_OFF
            if not self._waive(waiver, instance_id, app):
                yield promise, how

    def of_budgets(self):
        cluster, exemptions = self.world.cluster, self._exemptions
        for app in (app for app in cluster.apps.values() if app.min_available):
            serving = cluster.count_serving(app.name) - len(self._cutoffs.deregistered(app.name))
            if serving >= app.min_available or exemptions.is_granted(Waiver.BUDGET, app.name):
                continue
            if serving + exemptions.pods_excused(app.name) < app.min_available:
                yield 5, f"{app.name} is down to {serving} pods"

    def _reaches(self, group, instance_id, app=None):
        is_reachable = self.world.promises.is_reachable(group, instance_id)
        return is_reachable and not self._waive(Waiver.TARGET_DRAIN, instance_id, app)

    def _of_local_pod(self, app, instance_id):
        world = self.world
        if any(self._reaches(group, instance_id, app.name) for group in world.groups_of(app.name)):
            # The exceptions: another pod here serves on, or no other can until this one has gone.
            hosts = set(world.hosts_of(app.name))
            if instance_id not in hosts and hosts & world.wanted_by_controller():
                yield 3, f"a Local pod left {instance_id} before its target drained"

    def _is_guarded(self, pod, app, instance_id):
        is_waived = pod["metadata"].get("annotations", {}).get(KEEP_LAST_ANNOTATION) == "false"
        is_waived = is_waived or self._waive(Waiver.LAST_POD, instance_id, app.name)
        return works(pod) and not (app.elects_leader or is_waived)

    def _of_last_pod(self, pod, app, instance_id, was_owed):
        world, address = self.world, address_of(pod)
        # A DaemonSet's pod is missed only by a load balancer.
        is_balanced = app.kind == "DaemonSet" and not deleting(pod)
        can_overlap = app.replicas > 1 or is_balanced or floors.may_surge(world, app)
        if not (can_overlap and self._is_guarded(pod, app, instance_id)):
            return
        if not floors.can_be_replaced(world, instance_id, app):
            return
        if floors.may_lose_last_pod(world, instance_id, app, was_owed):
            return
        sets = app.rollout.sets if app.rollout else [app]
        others = {other for each in sets for other in self._cutoffs.in_traffic(each.name)}
        others.discard(address)
        if not others:
            yield 4, f"the last pod of {app.name} was {'evicted' if deleting(pod) else 'cut off'}"
        for group in world.groups_of(app.name):
            healthy = world.healthy_in(group)
            if address in healthy and not healthy & others:
                yield 4, f"the last healthy address of {group.name} left"
