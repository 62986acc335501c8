"""What keeps target groups up to date: the load balancer controller, and ELB's health checks."""

import random
from collections import defaultdict
from contextlib import suppress

from handover_lab.aws.basics import AwsError
from handover_lab.cluster.controller_rules import LeaderElection, TargetCache, wanted_instances
from tests.simulation.pods import address_of


class Controller:
    """It changes a group with one call in each direction, and tries again if that is throttled.

    A Classic balancer follows the rules of the cloud provider's service controller.
    """

    def __init__(self, world, seed=0):
        self.world = world
        self.may_write = lambda: True
        # With this, it sees past its cache whenever the pods behind a group of IP targets change.
        self.rereads = False
        self.foreign = set()  # It leaves these targets of other clusters alone.
        self.ports = {}  # This holds a group's node port, where that is not the group's own port.
        # This holds the instances that each group's node selector leaves out.
        self._passed_over = {}
        self._cache = TargetCache(world.clock)
        self._election = LeaderElection(world.clock, random.Random(seed), self._cache)
        self._wanted = {}  # This holds each group's targets, or None while every reconcile fails.
        # These groups are out of date, and the one that has waited longest comes first.
        self._behind = {}

    @property
    def is_down(self):
        """For longer than a change of leader takes."""
        is_stalled = None in self._wanted.values()
        return self.world.controller_paused or is_stalled or self._election.has_no_candidate

    @property
    def leader(self):
        """The pod that leads, after `run_as`."""
        return self._election.leader

    def run_as(self, app):
        """From now on it acts only while a pod of this app leads."""
        self._election.app = app
        self._elect()

    def pass_over(self, group, instance_ids):
        self._passed_over[group.id] = frozenset(instance_ids)

    def tick(self):
        world = self.world
        self._elect()
        self._watch_nodes()
        for group in filter(self._can_reconcile, list(self._behind.values())):
            if not self._set_targets(group, self._wanted[group.id]):
                break
            del self._behind[group.id]
        for group in world.elb.groups.values():
            if group.target_type == "ip" and self._can_reconcile(group):
                self._follow_pods(group)

    def _follow_pods(self, group):
        wanted = set(map(address_of, self.world.cluster.serving(self.world.backends.get(group.id))))
        if wanted != self._wanted.get(group.id) or self._cache.has_expired(group):
            if self.rereads:
                self._cache.store(group, set())
            if self._set_targets(group, wanted):
                self._wanted[group.id] = wanted

    def _elect(self):
        if app := self._election.app:
            self._election.observe(self.world.cluster.serving(app))

    def _watch_nodes(self):
        """Nothing here marks the Node of a stopped instance, so only booted ones count."""
        world, by_selector = self.world, {}
        for group in world.controlled:
            passed_over = self._passed_over.get(group.id, frozenset())
            by_provider = _is_the_providers(group)
            if (selector := (passed_over, by_provider)) not in by_selector:
                nodes = map(world.node_of, world.booted - passed_over)
                by_selector[selector] = wanted_instances(nodes, by_provider=by_provider)
            has_expired = not by_provider and self._cache.has_expired(group)
            if has_expired or by_selector[selector] != self._wanted.get(group.id, ()):
                self._wanted[group.id], self._behind[group.id] = by_selector[selector], group

    def _can_reconcile(self, group):
        is_running = _is_the_providers(group) or self._election.can_act
        is_stalled = self._wanted.get(group.id, ()) is None
        return is_running and not (is_stalled or self.world.controller_paused)

    def _set_targets(self, group, wanted):
        elb, node_port = self.world.elb, self.ports.get(group.id, group.port)
        present = self._cache.registered(group)
        if missing := wanted - {target_id for target_id, port in present if port == node_port}:
            if not self.may_write():
                return False
            for target_id in sorted(missing):
                with suppress(AwsError):
                    elb.register(group, target_id, node_port)
        if unwanted := [
            key for key in present if key[0] not in wanted and key[0] not in self.foreign
        ]:
            if not self.may_write():
                return False
            for key in unwanted:
                elb.deregister(group, *key)
        if not _is_the_providers(group):
            self._cache.store(group, {(target_id, node_port) for target_id in wanted})
        return True


def _is_the_providers(group):
    return group.kind == "classic"


class HealthChecks:
    """One check of each target a tick, leaving out those that could only confirm its health."""

    def __init__(self, world):
        self.world = world
        self._passed = {}  # This holds who passed each kind of check at the last tick.
        self._unsettled = defaultdict(set)  # This holds target ids by group.
        world.elb.on_register = lambda group, target: self._unsettled[group.id].add(target.id)

    def tick(self):
        world, passing, changed = self.world, {}, {}
        for group in world.elb.groups.values():
            kind = group.target_type, world.backends.get(group.id)
            if kind not in passing:
                passing[kind] = world.passing(group)
                changed[kind] = passing[kind] ^ self._passed.get(kind, set())
            self._unsettled[group.id] = {
                target_id
                for target_id in self._unsettled[group.id] | changed[kind]
                if not self._check(group, target_id)
            }
        self._passed = passing

    def _check(self, group, target_id):
        """Whether another check with the same result would change nothing."""
        elb, settled = self.world.elb, True
        passes = self.world.passes_check(group, target_id)
        for target in group.targets_of(target_id):
            if elb.is_checked(group, target):
                elb.record_check(group, target, passes)
            agrees = target.health == ("healthy" if passes else "unhealthy") and not target.streak
            settled &= agrees or target.deregistered_at is not None
        return settled
