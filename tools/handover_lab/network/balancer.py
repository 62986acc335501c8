"""A load balancer's data plane: it routes connections and runs real health checks."""

import asyncio
import random
from collections import defaultdict
from collections.abc import Callable
from contextlib import suppress

from handover_lab.aws.ec2 import Instance
from handover_lab.aws.elb import Elb, Group, Target
from handover_lab.network.sockets import Listener, Reader, Writer, exchange, forward, response

CHECK = b"GET /healthz HTTP/1.1\r\nHost: lab\r\nConnection: close\r\n\r\n"
CHECK_TIMEOUT_SECONDS = 2


class Balancer:
    def __init__(self, elb: Elb, group: Group, address_of: Callable[[str], str]) -> None:
        self.group = group
        self._elb = elb
        self._address_of = address_of
        # This holds when each zone last had a healthy target.
        self._healthy_at: dict[str, float] = {}
        self._listener = Listener("127.0.0.1", 0, self._route)

    @property
    def is_up_to_date(self) -> bool:
        """It routes to the targets that the model of ELB allows."""
        return True

    async def start(self) -> str:
        """Returns its URL."""
        await self._listener.start()
        return f"http://127.0.0.1:{self._listener.port}/"

    def stop(self) -> None:
        self._listener.kill()

    async def run(self) -> None:
        while True:
            await asyncio.gather(*map(self._check, self._elb.checked(self.group)))
            await asyncio.sleep(self.group.check_interval)

    async def _check(self, target: Target) -> None:
        port = self.group.check_port or target.port
        answer = b""
        with suppress(TimeoutError):
            async with asyncio.timeout(CHECK_TIMEOUT_SECONDS):
                answer = await exchange(self._address_of(target.id), port, CHECK)
        self._elb.record_check(self.group, target, answer.startswith(b"HTTP/1.1 200"))

    async def _route(self, reader: Reader, writer: Writer) -> None:
        targets = random.choice(self._pools())
        target = random.choice(targets) if targets else None
        served = target and await forward(reader, writer, self._address_of(target.id), target.port)
        if not served and self.group.kind != "nlb":
            writer.write(response("502 Bad Gateway" if target else "503 Service Unavailable"))

    def _pools(self) -> list[list[Target]]:
        """Each gets an equal share of the connections. With cross-zone off, each is a zone."""
        group, now = self.group, self._elb.clock()
        if group.crosses_zones:
            return [self._elb.routable(group)]
        zones: dict[str, list[Target]] = defaultdict(list, {zone: [] for zone in group.zones or ()})
        for target in self._elb.live(group):
            instance = self._elb.ec2.instances.get(target.id)
            zone = instance.zone if instance else Instance.zone
            zones[zone].append(target)
            if target.health == "healthy":
                self._healthy_at[zone] = now
        in_dns = {zone for zone, at in self._healthy_at.items() if now < at + group.dns_seconds}
        if group.kind == "alb":
            in_dns |= {zone for zone, targets in zones.items() if not targets}
        return [self._elb.routable(group, zones[zone]) for zone in in_dns] or [
            self._elb.routable(group)
        ]
