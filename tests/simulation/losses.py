"""Promise 13: nothing is lost that its owner has not given up, going by the world's own state."""

from enum import StrEnum

from tests.simulation.filters import closed_because
from tests.simulation.manual import (
    DO_NOT_DISRUPT,
    IGNORE_CHECKS,
    KEEP_LAST,
    LET_FINISH,
    LOCAL_VOLUME,
    SAFE_TO_EVICT,
    terms,
)
from tests.simulation.pods import app_of, deleting, works
from tests.simulation.workloads import ZONE_LABEL, BarePod, Job, Operated


class Stake(StrEnum):
    DATA = "data on the node's disk"
    ZONE = "the last node in a volume's zone"
    BUDGET = "a pod that its budget keeps"
    LAST_POD = "the last serving pod"
    WORK = "running work"
    MARKED = "a pod that asked to stay"
    BARE = "a pod that nothing replaces"


def _note(manifest, key):
    return manifest.get("metadata", {}).get("annotations", {}).get(key, "")


def _gives_up_data(*texts):
    return any(LOCAL_VOLUME in map(str.strip, text.split(",")) for text in texts)


class Losses:
    def __init__(self, world, deadlines, exemptions):
        self.world, self._deadlines, self._exemptions = world, deadlines, exemptions

    def of_removal(self, pod, instance_id):
        """The pod has just been told to stop."""
        for stake in self._of_pod(pod, instance_id):
            if not self._is_accepted(stake, instance_id):
                yield f"{stake} was lost when {pod['metadata']['name']} left {instance_id}"

    def of_letting_go(self, instance_id):
        for stake, name in self.on(instance_id):
            yield f"{stake} was lost with {instance_id}: {name}"

    def on(self, instance_id):
        """What would be lost if the instance went now, and the name of each volume or pod."""
        found = [(Stake.DATA, name) for name in self._volumes_on(instance_id)] + [
            (stake, pod["metadata"]["name"])
            for pod in self.world.cluster.movable_pods_on(self.world.node_name(instance_id))
            if not deleting(pod)
            for stake in self._of_pod(pod, instance_id)
        ]
        return [(stake, name) for stake, name in found if not self._is_accepted(stake, instance_id)]

    def holds_data(self, instance_id):
        cluster = self.world.cluster
        pods = cluster.movable_pods_on(self.world.node_name(instance_id))
        return bool(self._volumes_on(instance_id)) or any(
            self._has_data(pod, instance_id) for pod in pods
        )

    def lie_ahead_of(self, group):
        """The running refresh has yet to meet a loss that waiting cannot cure."""
        world, homes = self.world, self.world.cluster.storage.homes
        old = [
            member
            for member in group.members.values()
            if member.generation < group.refresh.generation and not member.is_retained
        ]
        # A zone that the group has left loses its last node too, however many it has now.
        pods = (pod for m in old for pod in world.cluster.movable_pods_on(world.node_name(m.id)))
        ties = (homes.get(pod["metadata"]["name"]) for pod in pods)
        return any(
            tie and tie[0] == ZONE_LABEL and tie[1] not in group.zones for tie in ties
        ) or any(self._is_lasting(stake, name, group) for m in old for stake, name in self.on(m.id))

    def _is_lasting(self, stake, name, group):
        cluster = self.world.cluster
        if stake is Stake.DATA:
            return True
        app = cluster.apps[app_of(cluster.pods[name])]
        is_broken = any(map(cluster.failure, cluster.pods_of(app.name)))
        if stake is Stake.ZONE:
            return cluster.storage.homes[name][1] not in group.zones
        if stake is Stake.LAST_POD:
            return is_broken
        if isinstance(app, Job | Operated):
            return False
        return stake is not Stake.BUDGET or is_broken or app.min_available >= app.replicas

    def _is_accepted(self, stake, instance_id):
        world, deadlines = self.world, self._deadlines
        if self._exemptions.is_left_alone(instance_id) or deadlines.cannot_be_kept(instance_id):
            return True
        if stake is Stake.DATA:
            return False
        if stake in (Stake.ZONE, Stake.LAST_POD) and not any(g.desired for g in world.groups):
            return True  # No node is coming. Promise 4 says how long an autoscaler is awaited.
        return terms(world, instance_id).accepts_losses or deadlines.has_nowhere_to_go(instance_id)

    def _of_pod(self, pod, instance_id):
        cluster = self.world.cluster
        app = cluster.apps[app_of(pod)]
        if app.kind == "DaemonSet" or pod["status"]["phase"] == "Succeeded":
            return
        if self._has_data(pod, instance_id):
            yield Stake.DATA
        if _note(pod, LET_FINISH) != "false":
            yield from self._of_work(pod, app, instance_id)
        if not works(pod):
            return  # What is lost already is not protected.
        others = cluster.count_working(app.name) - (not deleting(pod))
        # A pod that has been told to stop is judged by promise 5, which knows how it was told.
        if others < app.min_available and not deleting(pod):
            yield Stake.BUDGET
        if _note(pod, KEEP_LAST) != "false":
            if self._is_last_of_its_zone(pod, instance_id):
                yield Stake.ZONE
            if not others and app.replaces_pods and self._cannot_start_again(pod, app):
                yield Stake.LAST_POD

    def _of_work(self, pod, app, instance_id):
        world, is_marked = self.world, _note(pod, DO_NOT_DISRUPT) == "true"
        if isinstance(app, Job):
            has_asked = is_marked or _note(pod, LET_FINISH) == "true"
            has_asked = has_asked or _note(pod, SAFE_TO_EVICT) == "false"
            waits_for = world.settings.wait_for_jobs
            if waits_for == "all" or (has_asked and waits_for == "annotated"):
                # A pod that has been told to stop is counted among the failures already.
                is_retried = app.result != "Failed" if deleting(pod) else app.would_retry
                has_time = world.now + world.tick_seconds < self._deadlines.of(instance_id)
                if has_asked or has_time or not is_retried:
                    yield Stake.WORK
        elif is_marked:
            yield Stake.MARKED
        elif isinstance(app, BarePod) and _note(pod, SAFE_TO_EVICT) != "true":
            yield Stake.BARE

    def _has_data(self, pod, instance_id):
        app = self.world.cluster.apps[app_of(pod)]
        if app.has_data_on_host:
            return not self._is_given_up(app, instance_id)
        return pod["metadata"]["name"] in self._volumes_on(instance_id)

    def _volumes_on(self, instance_id):
        cluster = self.world.cluster
        storage, kept = cluster.storage, []
        for name in storage.claimed_on(self.world.node_name(instance_id)):
            claim, app = storage.claim_of(name), cluster.apps[name.rpartition("-")[0]]
            storage_class = storage.classes[claim["spec"]["storageClassName"]]
            if not self._is_given_up(app, instance_id, claim, storage_class):
                kept.append(name)
        return kept

    def _is_given_up(self, app, instance_id, *others):
        notes = (app.manifest(), {"metadata": app.metadata}, *others)
        tag = self.world.group_of(instance_id).tags.get(IGNORE_CHECKS, "")
        return _gives_up_data(tag, *(_note(manifest, IGNORE_CHECKS) for manifest in notes))

    def _is_last_of_its_zone(self, pod, instance_id):
        world, cluster = self.world, self.world.cluster
        label, zone = cluster.storage.homes.get(pod["metadata"]["name"], ("", ""))
        if label != ZONE_LABEL:
            return False
        is_coming = any(
            member.zone == zone and member.id != instance_id and member.state.startswith("Pending")
            for group in world.groups
            for member in group.members.values()
        )
        app = cluster.apps[app_of(pod)]
        return not is_coming and not any(
            node["metadata"]["labels"].get(ZONE_LABEL) == zone and app.fits(node)
            for node in self._open_nodes(pod)
        )

    def _cannot_start_again(self, pod, app):
        """Only what shows counts: a sibling that fails, or a cluster with no node to go to."""
        cluster = self.world.cluster
        siblings = (p for p in cluster.pods_of(app.name) if not (works(p) or deleting(p)))
        if any(sibling["spec"]["nodeName"] and app.fails(sibling) for sibling in siblings):
            return True
        return not self.world.autoscaler and not any(self._open_nodes(pod))

    def _open_nodes(self, pod):
        nodes = self.world.cluster.nodes.items()
        return (
            node
            for name, node in nodes
            if name != pod["spec"]["nodeName"] and not closed_because(node)
        )
