"""Modelled requests: each tick, one through every target that a balancer would choose."""

from collections import Counter, defaultdict

from tests.simulation.pods import address_of, works

DNS_SECONDS = 60


class Traffic:
    def __init__(self, world, apps):
        """`apps` names the app behind each target group, by the group's id."""
        self.world, self._apps = world, apps
        self.sent, self.failed = 0, Counter()  # Failures are counted by group name.
        self._healthy_at = {}  # This holds when each group last had a healthy target in each zone.

    def tick(self):
        for group_id, app in self._apps.items():
            group = self.world.elb.groups[group_id]
            chosen, answering = self._chosen(group), self._answering(group, app)
            self.sent += len(chosen)
            if failures := sum(target_id not in answering for target_id in chosen):
                self.failed[group.name] += failures

    def _chosen(self, group):
        """Target ids, with None for a request that has no target to go to."""
        world = self.world
        if group.crosses_zones:
            return [target.id for target in world.elb.routable(group)] or [None]
        by_zone, chosen = defaultdict(list), []
        for target in world.elb.live(group):
            by_zone[world.ec2.instances[target.id].zone].append(target)
        for zone in group.zones or world.group.zones:
            targets = by_zone[zone]
            if healthy := [target.id for target in targets if target.health == "healthy"]:
                self._healthy_at[group.id, zone] = world.now
                chosen += healthy
            elif self._is_in_dns(group, zone) or (group.kind == "alb" and not targets):
                chosen += [target.id for target in targets] or [None]
        return chosen or [None]

    def _is_in_dns(self, group, zone):
        return self.world.now < self._healthy_at.get((group.id, zone), 0) + DNS_SECONDS

    def _answering(self, group, app):
        """kube-proxy falls back on a pod that is stopping, for as long as it is there."""
        world = self.world
        pods = list(filter(works, world.cluster.pods_of(app)))
        if group.target_type == "ip":
            return set(map(address_of, pods))
        if group.id in world.backends:  # The group is before a Local Service.
            return world.working() & {world.instance_of(pod["spec"]["nodeName"]) for pod in pods}
        return world.working() if pods else set()
