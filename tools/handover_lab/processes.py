"""Child processes that cannot outlive the lab, and waiting with a limit."""

import asyncio
import ctypes
import inspect
import signal
import time
from collections.abc import Callable, Coroutine
from typing import Any

from handover_lab.toolchain import LabError

PR_SET_PDEATHSIG = 1


def tied_to_us() -> dict[str, Any]:
    """Options for a child that Ctrl-C does not reach, and that dies even if we are killed."""
    prctl = ctypes.CDLL(None).prctl
    return {
        # A session would get its own share of the CPU from Linux, and a group does not.
        "process_group": 0,
        "preexec_fn": lambda: prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
    }


async def until(condition: Callable[[], Any], what: str, seconds: float = 60) -> Any:
    give_up_at = time.monotonic() + seconds
    while True:
        result = condition()
        if result := await result if inspect.isawaitable(result) else result:
            return result
        if time.monotonic() > give_up_at:
            raise LabError(f"The lab waited {seconds:.0f} s for {what}.")
        await asyncio.sleep(0.05)


class Tasks:
    """Background tasks that end together. One that crashes fails the run instead of vanishing."""

    def __init__(self, crashes: list[BaseException]) -> None:
        self.crashes = crashes
        self._running: set[asyncio.Task[Any]] = set()

    def start(self, coroutine: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(coroutine)
        self._running.add(task)
        task.add_done_callback(self._finished)
        return task

    def cancel(self) -> None:
        for task in self._running:
            task.cancel()

    async def stop(self) -> None:
        while self._running:
            self.cancel()
            await asyncio.wait(self._running, timeout=1)

    def _finished(self, task: asyncio.Task[Any]) -> None:
        self._running.discard(task)
        if not task.cancelled() and (error := task.exception()):
            self.crashes.append(error)
