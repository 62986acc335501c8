"""The client. It sends at a steady rate, never retries, and counts what fails."""

import asyncio
import itertools
import time
from dataclasses import dataclass, field
from typing import Self

import aiohttp

LONGEST_RUN_SECONDS = 1800
PATIENCE_SECONDS = 5


@dataclass(frozen=True)
class Failure:
    at: float
    balancer: str
    cause: str


@dataclass
class Traffic:
    urls: dict[str, str]  # The key is the name of the balancer or Service.
    rate: int = 120
    work_seconds: float = 0
    sent: int = 0
    failures: list[Failure] = field(default_factory=list)
    started_at: float = 0
    ended_at: float = 0

    @property
    def failed(self) -> int:
        return len(self.failures)

    async def __aenter__(self) -> Self:
        self._session = aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(limit=0, force_close=True),
            timeout=aiohttp.ClientTimeout(total=PATIENCE_SECONDS + self.work_seconds),
        )
        self._session._retry_connection = False  # A retry by aiohttp would hide a cut connection.
        self._in_flight: set[asyncio.Task[None]] = set()
        self.started_at = time.time()
        self._pacer = asyncio.create_task(self._pace())
        return self

    async def __aexit__(self, *_: object) -> None:
        self._pacer.cancel()
        self.ended_at = time.time()
        await asyncio.gather(*self._in_flight)
        await self._session.close()

    async def _pace(self) -> None:
        for name in itertools.islice(itertools.cycle(self.urls), self.rate * LONGEST_RUN_SECONDS):
            await asyncio.sleep(max(0, self.started_at + self.sent / self.rate - time.time()))
            self.sent += 1
            self._in_flight.add(task := asyncio.create_task(self._request(name)))
            task.add_done_callback(self._in_flight.discard)

    async def _request(self, name: str) -> None:
        url = f"{self.urls[name]}?seconds={self.work_seconds}"
        try:
            async with self._session.get(url) as answer:
                await answer.read()
            cause = "" if answer.status == 200 else f"HTTP {answer.status}"
        except (aiohttp.ClientError, TimeoutError) as error:
            cause = type(error).__name__
        if cause:
            self.failures.append(Failure(time.time(), name, cause))
