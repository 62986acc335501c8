"""One round of scheduling, with kube-scheduler's scores: LeastAllocated and topology spread."""

import heapq
import math
from collections import Counter, defaultdict

from tests.simulation.filters import Filters, closed_because, is_full, millicores
from tests.simulation.workloads import ZONE_LABEL

# LeastAllocated assumes this of a pod that requests nothing.
DEFAULT_MILLICORES, DEFAULT_MEBIBYTES = 100, 200
DEFAULT_HOST_SKEW, DEFAULT_ZONE_SKEW = 3, 5
SPREAD_WEIGHT = 2
UNSCHEDULABLE = {"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}


def leave_pending(pod, message, now):
    if len(conditions := pod["status"]["conditions"]) == 1:
        conditions.append(UNSCHEDULABLE | {"lastTransitionTime": int(now)})
    conditions[1]["message"] = message


class Scheduler:
    def __init__(self, cluster):
        self._cluster = cluster
        # Each zone has a heap of open nodes, with the emptiest first.
        self._queues = defaultdict(list)
        self._open = set()
        self._zones = {}  # The key is the node's name.
        self._siblings = {}  # This counts each app's pods by node and by zone.
        self._messages = {}  # This holds why no node will do, by an app's constraints.
        for position, (name, node) in enumerate(cluster.nodes.items()):
            self._zones[name] = node["metadata"]["labels"].get(ZONE_LABEL)
            if not closed_because(node):
                # kube-scheduler breaks ties at random. Small clusters go in order, for the tests.
                self._offer(name, cluster.rng.random() if cluster.capacity else position)

    def place(self, app, bind, home=None):
        """Calls `bind` with the best node for the app's next pod, or returns why there is none.

        `home` is the label, and its value, that the pod's volume needs of a node.
        """
        if app.pinned_to in self._cluster.nodes:
            bind(app.pinned_to)
            return None
        if self._messages and (message := self._messages.get((app.constraints, home))):
            return message
        filters, (on_node, in_zone) = Filters(self._cluster, app, home), self._siblings_of(app)
        taken, feasible = self._take_candidates(filters, on_node)
        if feasible:
            name = self._best(app, feasible)
            bind(name)
            on_node[name] += 1
            in_zone[self._zones[name]] += 1
        for _, rank, name in taken:
            self._offer(name, rank)
        if feasible:
            return None
        return self._messages.setdefault((app.constraints, home), filters.message())

    def _take_candidates(self, filters, on_node):
        """In a zone, no fuller node can outscore the emptiest one that has no sibling."""
        taken, feasible = [], []
        for queue in self._queues.values():
            while queue:
                taken.append(entry := heapq.heappop(queue))
                if not filters.refusals(entry[-1]):
                    feasible.append(entry)
                    if not on_node[entry[-1]]:
                        break
        return taken, feasible

    def _best(self, app, feasible):
        on_node, in_zone = self._siblings_of(app)
        host_weight, zone_weight = math.log(len(self._open) + 2), math.log(len(self._queues) + 2)
        # An app that spreads over zones has constraints of its own, with a skew of one.
        host_skew, zone_skew = (
            (1, 1) if app.spreads_over_zones else (DEFAULT_HOST_SKEW, DEFAULT_ZONE_SKEW)
        )

        def crowding(name):
            total = on_node[name] * host_weight + host_skew - 1
            if zone := self._zones[name]:
                total += in_zone[zone] * zone_weight + zone_skew - 1
            return round(total)

        crowded = {name: crowding(name) for *_, name in feasible}
        least = min(crowded.values())
        most = max(*crowded.values(), 0, *map(crowding, self._open.intersection(on_node)))

        def score(entry):
            allocated, rank, name = entry
            spread = 100 * (most + least - crowded[name]) // most if most else 100
            return SPREAD_WEIGHT * spread + 100 - allocated, -rank

        return max(feasible, key=score)[-1]

    def _offer(self, name, rank):
        if is_full(self._cluster, name):
            self._open.discard(name)
        else:
            self._open.add(name)
            heapq.heappush(self._queues[self._zones[name]], (self._allocated(name), rank, name))

    def _allocated(self, name):
        """In percent: the mean of CPU and memory."""
        cluster = self._cluster
        room, pods = cluster.nodes[name]["status"]["allocatable"], cluster.count_on(name)
        cpu = (cluster.requested[name] + pods * DEFAULT_MILLICORES) / millicores(room["cpu"])
        memory = pods * DEFAULT_MEBIBYTES / (1024 * int(room["memory"].removesuffix("Gi")))
        return 50 * (min(cpu, 1) + min(memory, 1))

    def _siblings_of(self, app):
        if app.name not in self._siblings:
            hosts = [
                pod["spec"]["nodeName"]
                for pod in self._cluster.pods_of(app.name)
                if pod["spec"]["nodeName"] and "deletionTimestamp" not in pod["metadata"]
            ]
            self._siblings[app.name] = Counter(hosts), Counter(map(self._zones.get, hosts))
        return self._siblings[app.name]
