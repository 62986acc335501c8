"""Fetches what `decide.losses` needs to know of one node. A read that fails is raised."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice
from typing import TypeVar

from handover.decide import losses
from handover.decide.groups import overrides
from handover.fleet.cache import Cache
from handover.kube import workloads
from handover.model.controllers import Controller
from handover.model.groups import Group
from handover.model.losses import Contents, Disk, Loss, Resident
from handover.model.objects import Node, Object, Pod
from handover.model.selectors import Selector
from handover.model.volumes import PersistentVolume, VolumeClaim
from handover.outside import Outside
from handover.settings import Settings

# A volume that was bound more recently than this is found through its pod.
VOLUME_LIST_SECONDS = 60
MOST_PENDING_PODS = 500

T = TypeVar("T", bound=Object)
R = TypeVar("R")


@dataclass
class Inspector:
    """It keeps what it has read, so it serves for one step or one command.

    One that looks ahead also reads budgets and siblings. A drain learns those from the eviction.
    """

    outside: Outside
    group: Group
    leaving: Callable[[str], bool]  # whether the node of that name cannot be counted on
    since: float
    looks_ahead: bool = True
    settings: Settings | None = None  # the group's, unless given

    def __post_init__(self) -> None:
        self._cluster, self._began_at = self.outside.cluster, self.outside.clock()
        self._cache = Cache(None, self.outside.clock)
        self._settings = self.settings or overrides.settings_for(self.group, self.outside.settings)

    def losses_on(self, node: Node, pods: Iterable[Pod] | None = None) -> list[Loss]:
        """Looking ahead, a broken pod here can also reveal a last pod on another leaving node."""
        here = tuple(self.outside.cluster.pods_on(node) if pods is None else pods)
        residents = [self._resident(node, pod) for pod in here]
        if self.looks_ahead:
            residents += self._last_pods(here)
        contents = Contents(node, self.group, tuple(residents), tuple(self._disks(node, here)))
        settings, now = self._settings, self.outside.clock()
        if not (found := losses.of(contents, settings, now)):
            return []
        cluster, at_stake = self._cluster, {loss.pod.uid for loss in found if loss.pod}
        owned = (
            replace(r, owner=self._owner(r.pod), claims=workloads.claims_of(cluster, r.pod))
            if r.pod.uid in at_stake
            else r
            for r in residents
        )
        found = losses.of(replace(contents, residents=tuple(owned)), settings, now)
        return list({str(loss): loss for loss in found}.values())

    def _resident(self, node: Node, pod: Pod) -> Resident:
        if pod.stays_with_node or pod.is_finished or pod.is_deleting:
            return Resident(pod)
        zonal = (v for v in self._volumes_of(pod) if v.node_terms and not v.is_stored_on(node))
        stranded = next((v for v in zonal if pod.is_serving and not self._has_room(pod, v)), None)
        budgets = self.outside.budgets_of(pod, self._began_at) if self.looks_ahead else ()
        budgeted = (self._pods(b.namespace, b.selector) for b in budgets if b.is_shut)
        return Resident(pod, None, stranded, budgets, next(budgeted, ()))

    def _has_room(self, pod: Pod, volume: PersistentVolume) -> bool:
        def stays(node: Node) -> bool:
            return not self.leaving(node.name)

        read = partial(workloads.has_room, self._cluster, pod, stays, [volume])
        return self._once(f"room/{workloads.lineage(pod) or pod.uid}/{volume.node_terms}", read)

    def _last_pods(self, here: tuple[Pod, ...]) -> Iterator[Resident]:
        """A list for each workload would take minutes, so it starts from the broken pods."""
        pending = islice(self._cluster.pods(fields=workloads.PENDING), MOST_PENDING_PODS)
        suspects = (*here, *self._once("pending", lambda: list(pending)))
        is_broken = partial(losses.is_broken, settings=self._settings, now=self.outside.clock())
        broken = {workloads.lineage(pod): pod for pod in filter(is_broken, suspects)}
        own = {workloads.lineage(pod) for pod in here}
        for key, example in ((key, pod) for key, pod in broken.items() if key and key in own):
            listed = self._pods(example.namespace, workloads.selector_of(self._cluster, example))
            family = [other for other in listed if workloads.lineage(other) == key]
            for pod in (p for p in family if p.is_serving and self.leaving(p.spec.node_name)):
                yield Resident(pod, siblings=tuple(p for p in family if p.uid != pod.uid))

    def _disks(self, node: Node, pods: tuple[Pod, ...]) -> Iterator[Disk]:
        not_before, shape = self.since - VOLUME_LIST_SECONDS, dict[str, list[str]]
        by_value = self.outside.cache.shared("pinned volumes", not_before, self._pinned, shape)
        used = {volume.name: volume for pod in pods for volume in self._volumes_of(pod)}
        pinned = (name for alias in node.aliases for name in by_value.get(alias, ()))
        for name in sorted({*used, *pinned}):
            volume = used.get(name) or self._get(PersistentVolume, "persistentvolumes", name)
            if volume and volume.claim_name and volume.is_stored_on(node):
                where = volume.claim_name, volume.claim_namespace
                claim = self._get(VolumeClaim, "persistentvolumeclaims", *where)
                if claim and claim.volume == name:
                    yield Disk(volume, claim, tuple(filter(None, self._related(claim, volume))))

    def _related(self, claim: VolumeClaim, volume: PersistentVolume) -> Iterator[Object | None]:
        if volume.storage_class:
            yield self._get(Object, "storageclasses", volume.storage_class)
        # A StatefulSet names a claim TEMPLATE-NAME-ORDINAL, and may be scaled to zero.
        *words, ordinal = claim.name.split("-")
        for start in range(1, len(words) if ordinal.isdecimal() else 0):
            yield self._get(Object, "statefulsets", "-".join(words[start:]), claim.namespace)

    def _pinned(self) -> dict[str, list[str]]:
        """The bound volumes, by each value that pins them."""
        by_value: dict[str, list[str]] = {}
        for volume in self._cluster.each(PersistentVolume, "persistentvolumes"):
            for value in volume.pinned_to if volume.claim_name else ():
                by_value.setdefault(value, []).append(volume.name)
        return by_value

    def _volumes_of(self, pod: Pod) -> list[PersistentVolume]:
        read = partial(workloads.volumes_of, self._cluster, pod)
        return [] if pod.stays_with_node else self._once(f"volumes/{pod}", read)

    def _owner(self, pod: Pod) -> Controller | None:
        if pod.controller and pod.is_of_job:
            return self._get(Controller, "jobs", pod.controller.name, pod.namespace)
        read = partial(workloads.top_owner, self._cluster, pod)
        return self._once(f"owner/{workloads.owner_key(pod)}", read)

    def _get(self, view: type[T], *where: str) -> T | None:
        return self._once(str(where), lambda: self._cluster.get(view, *where))

    def _pods(self, namespace: str, selector: Selector | None) -> tuple[Pod, ...]:
        listed = self._cluster.pods(namespace, selector)
        return self._once(f"pods/{namespace}/{selector}", lambda: tuple(listed))

    def _once(self, key: str, read: Callable[[], R]) -> R:
        return self._cache.local(key, 0, read)
