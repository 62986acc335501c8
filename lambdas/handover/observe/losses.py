"""Fetches what `decide.losses` needs to know of one node. A read that fails is raised."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import islice
from typing import Any, TypeVar

from handover.decide import losses
from handover.decide.groups import overrides
from handover.kube import workloads
from handover.model.controllers import Controller, DisruptionBudget
from handover.model.groups import Group
from handover.model.losses import Budgeted, Contents, Disk, Loss, Resident
from handover.model.objects import Node, Object, Pod
from handover.model.recovery import WorkloadKey
from handover.model.volumes import PersistentVolume, VolumeClaim
from handover.outside import Outside
from handover.settings import Settings

# A volume that was bound more recently than this is found through its pod.
VOLUME_LIST_SECONDS = 60
MOST_PENDING_PODS = 500

T = TypeVar("T", bound=Object)


@dataclass
class Inspector:
    """It keeps what it has read, so it serves for one step or one command.

    One that looks ahead also reads budgets and siblings. A drain learns those from the eviction.
    """

    outside: Outside
    group: Group
    leaving: frozenset[str]  # the names of the nodes that cannot be counted on
    since: float
    looks_ahead: bool = True
    settings: Settings | None = None  # the group's, unless given
    _read: dict[object, Any] = field(default_factory=dict)

    def losses_on(self, node: Node, pods: Iterable[Pod] | None = None) -> list[Loss]:
        """Looking ahead, a broken pod here can also reveal a last pod on another leaving node."""
        here = tuple(self.outside.cluster.pods_on(node) if pods is None else pods)
        residents = [self._resident(node, pod) for pod in here]
        if self.looks_ahead:
            residents += self._last_pods(node, here)
        contents = Contents(node, self.group, tuple(residents), tuple(self._disks(node, here)))
        settings, now = self._settings, self._now
        if not (found := losses.of(contents, settings, now)):
            return []
        cluster = self.outside.cluster
        at_stake = {loss.pod.uid for loss in found if loss.pod}
        owned = (
            replace(r, owner=self._owner(r.pod), claims=workloads.claims_of(cluster, r.pod))
            if r.pod.uid in at_stake
            else r
            for r in residents
        )
        found = losses.of(replace(contents, residents=tuple(owned)), settings, now)
        return list({str(loss): loss for loss in found}.values())

    @cached_property
    def _settings(self) -> Settings:
        return self.settings or overrides.settings_for(self.group, self.outside.settings)

    @property
    def _now(self) -> float:
        return self.outside.clock()

    def _resident(self, node: Node, pod: Pod) -> Resident:
        if pod.stays_with_node or pod.is_finished or pod.is_deleting:
            return Resident(pod)
        volumes = (volume for volume in self._volumes_of(pod) if pod.is_serving)
        zonal = (v for v in volumes if v.node_terms and not v.is_stored_on(node))
        stranded = next((volume for volume in zonal if not self._has_room(pod, volume)), None)
        return Resident(pod, None, stranded, self._budgets(pod) if self.looks_ahead else ())

    def _has_room(self, pod: Pod, volume: PersistentVolume) -> bool:
        key = "room", workloads.lineage(pod) or pod.uid, str(volume.node_terms)
        if key not in self._read:
            self._read[key] = workloads.has_room(
                self.outside.cluster, pod, lambda node: node.name not in self.leaving, [volume]
            )
        return bool(self._read[key])

    def _budgets(self, pod: Pod) -> tuple[Budgeted, ...]:
        if (key := ("budgets", pod.namespace)) not in self._read:
            # By one label that each asks for, since a namespace may have a thousand.
            self._read[key] = defaultdict(list)
            for budget in self._list(DisruptionBudget, "poddisruptionbudgets", pod.namespace):
                labels = budget.selector.match_labels.items() if budget.selector else ()
                self._read[key][max(labels, default=None)].append(budget)
        budgets = (
            b for label in (None, *pod.labels.items()) for b in self._read[key].get(label, ())
        )
        return tuple(
            Budgeted(b, self._list(Pod, "pods", b.namespace, b.selector) if b.is_shut else ())
            for b in budgets
            if b.covers(pod)
        )

    def _last_pods(self, node: Node, here: tuple[Pod, ...]) -> Iterator[Resident]:
        """A list for each workload would take minutes, so it starts from the broken pods."""
        settings, now = self._settings, self._now
        suspects = (*here, *self._pending)
        broken = {workloads.lineage(p): p for p in suspects if losses.is_broken(p, settings, now)}
        own = {workloads.lineage(pod) for pod in here}
        for key, example in ((key, pod) for key, pod in broken.items() if key and key in own):
            family = self._family(key, example)
            for pod in (p for p in family if p.is_serving and p.spec.node_name in self.leaving):
                yield Resident(pod, siblings=tuple(p for p in family if p.uid != pod.uid))

    def _family(self, key: WorkloadKey, pod: Pod) -> list[Pod]:
        selector = workloads.selector_of(self.outside.cluster, pod)
        listed = self._list(Pod, "pods", pod.namespace, selector)
        return [other for other in listed if workloads.lineage(other) == key]

    @cached_property
    def _pending(self) -> list[Pod]:
        listed = self.outside.cluster.each(Pod, "pods", fieldSelector="status.phase=Pending")
        return list(islice(listed, MOST_PENDING_PODS))

    def _disks(self, node: Node, pods: tuple[Pod, ...]) -> Iterator[Disk]:
        used = (volume.name for pod in pods for volume in self._volumes_of(pod))
        pinned = (name for alias in node.aliases for name in self._pinned.get(alias, ()))
        for name in sorted({*used, *pinned}):
            volume = self._get(PersistentVolume, "persistentvolumes", name)
            if not (volume and volume.claim_name and volume.is_stored_on(node)):
                continue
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

    @cached_property
    def _pinned(self) -> dict[str, list[str]]:
        """The bound volumes, by each value that pins them. All workers share one list."""

        def read() -> dict[str, list[str]]:
            by_value: dict[str, list[str]] = {}
            for volume in self.outside.cluster.each(PersistentVolume, "persistentvolumes"):
                for value in volume.pinned_to if volume.claim_name else ():
                    by_value.setdefault(value, []).append(volume.name)
            return by_value

        not_before = self.since - VOLUME_LIST_SECONDS
        return dict(self.outside.cache.shared("pinned volumes", not_before, read).value)

    def _volumes_of(self, pod: Pod) -> Iterator[PersistentVolume]:
        for name in () if pod.stays_with_node else pod.claims:
            claim = self._get(VolumeClaim, "persistentvolumeclaims", name, pod.namespace)
            bound = claim and claim.volume
            if (
                claim
                and bound
                and (volume := self._get(PersistentVolume, "persistentvolumes", bound))
            ):
                yield volume

    def _owner(self, pod: Pod) -> Controller | None:
        if pod.controller and pod.is_of_job:
            return self._get(Controller, "jobs", pod.controller.name, pod.namespace)
        if (key := ("owner", workloads.owner_key(pod))) not in self._read:
            self._read[key] = workloads.top_owner(self.outside.cluster, pod)
        return self._read[key][1] if self._read[key] else None

    def _get(self, view: type[T], resource: str, name: str, namespace: str = "") -> T | None:
        if (key := (resource, namespace, name)) not in self._read:
            self._read[key] = self.outside.cluster.get(view, resource, name, namespace)
        found: T | None = self._read[key]
        return found

    def _list(self, view: type[T], resource: str, namespace: str, by: object = "") -> tuple[T, ...]:
        if (key := (view, namespace, str(by))) not in self._read:
            listed = self.outside.cluster.each(view, resource, namespace, labelSelector=str(by))
            self._read[key] = tuple(listed)
        return tuple(self._read[key])
