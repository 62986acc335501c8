"""The world's own record of what Handover could not reach, and when."""

import math
from dataclasses import dataclass

TABLE, CLUSTER, QUEUES = "dynamodb", "cluster", "sqs"


@dataclass
class Outage:
    service: str
    began_at: float
    ended_at: float = math.inf
    first_met_at: float = math.inf  # This is when a call first failed.


class Outages:
    def __init__(self, world):
        self.world = world
        self._all, self._present = [], {}

    def review(self):
        """A test changes `world.down` between two ticks."""
        world = self.world
        for service in self._present.keys() - world.down:
            self._present.pop(service).ended_at = world.now
        for service in sorted(set(world.down) - self._present.keys()):
            self._present[service] = outage = Outage(service, world.now)
            self._all.append(outage)

    def met(self, service):
        self.review()
        outage = self._present[service]
        outage.first_met_at = min(outage.first_met_at, self.world.now)

    def seconds(self, since, *services, until=math.inf):
        """How long any of these services was down, or any at all if none is named."""
        outages = (o for o in self._all if not services or o.service in services)
        return self._cover(((o.began_at, o.ended_at) for o in outages), since, until)

    def seconds_met(self, since, *services, until=math.inf):
        """The same, from the moment at which Handover needed each one."""
        outages = (o for o in self._all if not services or o.service in services)
        return self._cover(((o.first_met_at, o.ended_at) for o in outages), since, until)

    def lately(self, seconds, *services):
        return self.seconds(self.world.now - seconds, *services) > 0

    def _cover(self, spans, since, until):
        total, until = 0, min(until, self.world.now)
        for began_at, ended_at in sorted(spans):
            start, end = max(began_at, since), min(ended_at, until)
            if end > start:
                total, since = total + end - start, end
        return total
