"""HAProxy carries a load balancer's traffic, to the targets that the model of ELB allows."""

import asyncio
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from handover_lab.aws.elb import Elb, Group
from handover_lab.network.addresses import hold_port
from handover_lab.network.balancer import Balancer
from handover_lab.processes import tied_to_us, until
from handover_lab.toolchain import LabError

Address = tuple[str, int]

MOST_TARGETS = 100
FULL_WEIGHT = 256
# ELB does not try another target, and a retry would hide a failure.
COMMON = """defaults
  retries 0
  timeout connect 2s
  timeout client 60s
  timeout server 60s
global
  nbthread 1
  maxconn 1000
"""


def relay(source: str, destination: str) -> str:
    return f"{COMMON}listen relay\n  bind {source}\n  server only {destination}\n"


def start(file: Path, config: str, prefix: Sequence[str] = ()) -> subprocess.Popen[bytes]:
    file.write_text(config)
    return subprocess.Popen([*prefix, "haproxy", "-db", "-q", "-f", file], **tied_to_us())


class Haproxy(Balancer):
    """It never cuts a connection: one ends when its pod or its node ends it."""

    def __init__(self, elb: Elb, group: Group, address_of: Callable[[str], str]) -> None:
        super().__init__(elb, group, address_of)
        self._folder = tempfile.TemporaryDirectory()
        self._socket = Path(self._folder.name, "socket")
        # A zone with no target sends its share to the second port, which refuses connections.
        self._front, self._nowhere = hold_port(), hold_port()
        self._servers: dict[Address, str] = {}
        self._weights: dict[Address, int] = {}
        config = f"""{COMMON}  stats socket {self._socket} level admin
listen targets
  bind 127.0.0.1:{self._front.getsockname()[1]}
  mode {"tcp" if group.kind == "nlb" else "http"}
  balance roundrobin
  server-template s {MOST_TARGETS} 127.0.0.1:{self._nowhere.getsockname()[1]} weight 0
"""
        self._process = start(Path(self._folder.name, "haproxy.cfg"), config)

    @property
    def is_up_to_date(self) -> bool:
        return self._wanted_weights().items() <= self._weights.items()

    async def start(self) -> str:
        await until(self._socket.exists, "HAProxy")
        return f"http://127.0.0.1:{self._front.getsockname()[1]}/"

    def stop(self) -> None:
        self._process.kill()
        self._process.wait()
        self._front.close()
        self._nowhere.close()
        self._folder.cleanup()

    async def run(self) -> None:
        await asyncio.gather(super().run(), self._follow_targets())

    async def _follow_targets(self) -> None:
        while True:
            weights = dict.fromkeys(self._weights, 0) | self._wanted_weights()
            # The heaviest go first, so that there is no moment without a target.
            for address, weight in sorted(weights.items(), key=lambda each: -each[1]):
                if weight != self._weights.get(address):
                    await self._set(await self._server_for(address), f"weight {weight}")
            self._weights = weights
            await asyncio.sleep(0.05)

    def _wanted_weights(self) -> dict[Address, int]:
        weights: dict[Address, int] = defaultdict(int)
        for pool in (pools := self._pools()):
            addresses = [(self._address_of(target.id), target.port) for target in pool]
            for address in (addresses := addresses or [self._nowhere.getsockname()]):
                weights[address] += FULL_WEIGHT // (len(pools) * len(addresses))
        return weights

    async def _server_for(self, address: Address) -> str:
        if address not in self._servers:
            if len(self._servers) == MOST_TARGETS:
                raise LabError(f"HAProxy has room for only {MOST_TARGETS} targets.")
            self._servers[address] = f"s{len(self._servers) + 1}"
            await self._set(self._servers[address], f"addr {address[0]} port {address[1]}")
        return self._servers[address]

    async def _set(self, server: str, setting: str) -> None:
        reader, writer = await asyncio.open_unix_connection(self._socket)
        writer.write(f"set server targets/{server} {setting}\n".encode())
        await reader.read()
        writer.close()
