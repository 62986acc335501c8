"""A load balancer's data plane: it routes connections and runs real health checks."""

import asyncio
import random
from collections.abc import Callable

from handover_lab.aws.elb import Elb, Group, Target
from handover_lab.network.sockets import Listener, Reader, Writer, exchange, forward, response

CHECK = b"GET /healthz HTTP/1.1\r\nHost: lab\r\n\r\n"


class Balancer:
    def __init__(self, elb: Elb, group: Group, address_of: Callable[[str], str]) -> None:
        self.group = group
        self._elb = elb
        self._address_of = address_of
        self.listener = Listener("127.0.0.1", 0, self._route)

    async def check_health(self) -> None:
        while True:
            await asyncio.gather(*map(self._check, self._elb.checked(self.group)))
            await asyncio.sleep(self.group.check_interval)

    async def _check(self, target: Target) -> None:
        port = self.group.check_port or target.port
        answer = await exchange(self._address_of(target.id), port, CHECK)
        self._elb.record_check(self.group, target, answer.startswith(b"HTTP/1.1 200"))

    async def _route(self, reader: Reader, writer: Writer) -> None:
        targets = self._elb.routable(self.group)
        target = random.choice(targets) if targets else None
        served = target and await forward(reader, writer, self._address_of(target.id), target.port)
        if not served and self.group.kind != "nlb":
            writer.write(response("502 Bad Gateway" if target else "503 Service Unavailable"))
