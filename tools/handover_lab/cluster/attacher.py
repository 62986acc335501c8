"""A stand-in for a CSI driver's attacher. Kubernetes' own controller tells it what to do."""

import asyncio
from collections.abc import Callable

from handover_lab.cluster.admin import Admin, Manifest, Mirror, is_deleting
from handover_lab.processes import Tasks

FINALIZER = "external-attacher/lab"


class Attacher:
    def __init__(self, admin: Admin, tasks: Tasks, detach_seconds: Callable[[str], float]) -> None:
        """`detach_seconds` is given the name of a node."""
        self.attachments = Mirror(admin, "volumeattachments")
        self.attachments.listeners.append(self._sync)
        self._admin = admin
        self._tasks = tasks
        self._detach_seconds = detach_seconds
        self._begun: set[tuple[str, bool]] = set()

    def _sync(self) -> None:
        for uid, attachment in self.attachments.objects.items():
            is_leaving = is_deleting(attachment)
            if (uid, is_leaving) not in self._begun:
                self._begun.add((uid, is_leaving))
                self._tasks.start((self._detach if is_leaving else self._attach)(attachment))

    async def _attach(self, attachment: Manifest) -> None:
        name = attachment["metadata"]["name"]
        held, attached = {"metadata": {"finalizers": [FINALIZER]}}, {"status": {"attached": True}}
        await self._admin.patch("volumeattachments", name, held)
        await self._admin.patch("volumeattachments", f"{name}/status", attached)

    async def _detach(self, attachment: Manifest) -> None:
        await asyncio.sleep(self._detach_seconds(attachment["spec"]["nodeName"]))
        released = {"metadata": {"finalizers": None}}
        await self._admin.patch("volumeattachments", attachment["metadata"]["name"], released)
