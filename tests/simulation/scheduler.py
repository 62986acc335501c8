"""One round of scheduling: away from a pod's siblings, and to the emptiest node with room."""

import heapq
from collections import Counter

ZONE_LABEL = "topology.kubernetes.io/zone"


class Scheduler:
    def __init__(self, cluster, open_nodes):
        self._cluster, self._capacity = cluster, cluster.capacity
        self._siblings = {}  # by app: how many of its pods each node has
        self._queue = []
        for position, name in enumerate(open_nodes):
            self._offer(name, cluster.load(name) if self._capacity else 0, position)

    @property
    def has_room(self):
        return bool(self._queue)

    def place(self, app):
        """The name of the node that gets the app's next pod, or None if it stays Pending."""
        nodes = self._cluster.nodes
        if app.pinned_to in nodes:
            return app.pinned_to
        siblings, in_zone = self._siblings_of(app), self._excess_by_zone(app)
        tried, best, least = [], None, None
        while self._queue and least != (0, 0):
            tried.append(entry := heapq.heappop(self._queue))
            name = entry[-1]
            crowding = siblings[name], in_zone.get(self._zone(name), 0)
            if app.fits(nodes[name]) and (best is None or crowding < least):
                best, least = entry, crowding
        for entry in tried:
            load, position, name = entry
            self._offer(name, load + (entry is best), position)
        if best is None:
            return None
        siblings[best[-1]] += 1
        return best[-1]

    def _offer(self, name, load, position):
        """Nodes without a capacity are never fuller than each other, and keep their order."""
        if not self._capacity:
            heapq.heappush(self._queue, (0, position, name))
        elif load < self._capacity:
            heapq.heappush(self._queue, (load, self._cluster.rng.random(), name))

    def _siblings_of(self, app):
        if app.name not in self._siblings:
            pods = self._cluster.pods_of(app.name)
            self._siblings[app.name] = Counter(pod["spec"]["nodeName"] for pod in pods)
        return self._siblings[app.name]

    def _excess_by_zone(self, app):
        if not app.spreads_over_zones:
            return {}
        counts = dict.fromkeys(map(self._zone, self._cluster.nodes), 0)
        for pod in self._cluster.pods_of(app.name):
            if pod["spec"]["nodeName"] and "deletionTimestamp" not in pod["metadata"]:
                counts[self._zone(pod["spec"]["nodeName"])] += 1
        return {zone: count - min(counts.values()) for zone, count in counts.items()}

    def _zone(self, name):
        return self._cluster.nodes[name]["metadata"]["labels"].get(ZONE_LABEL)
