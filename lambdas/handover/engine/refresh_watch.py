"""What one recovery does for its whole refresh: it finds pods that fail later, and moves them.

The watch lasts while the refresh runs or bakes and, if pods have failed on its nodes, for as long
as the blame lasts. Kubernetes cannot list unready pods, so each check looks at a few new nodes.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from handover import observe
from handover.decide import recovery, shortfall
from handover.decide.departure import marks
from handover.decide.effects import Evict
from handover.engine.perform import Live
from handover.kube import workloads
from handover.model.objects import Node, Pod
from handover.model.recovery import Awaited, Recovery
from handover.model.refreshes import BLAME_SECONDS, RefreshRecord
from handover.observe.recovery import Listed
from handover.observe.step import Step

# A failure that takes time shows first on the oldest nodes. The others are drawn at random.
OLDEST_NODES, RANDOM_NODES = 5, 15
MOST_AWAITED = 100


@dataclass
class Watch:
    step: Step
    own: Recovery

    @cached_property
    def is_running(self) -> bool:
        return bool((refresh := self.step.running_refresh()) and refresh.id == self.own.refresh_id)

    def is_its_turn(self) -> bool:
        """Several may take it up at once, and then all but one give it up again."""
        others = [r.instance_id for r in self._others if r.watches]
        is_taken = any(other < self.own.instance_id or not self.own.watches for other in others)
        if is_taken or not self.own.refresh_id:
            return False
        is_in_doubt = any(not each.is_settled for each in (self.own, *self._others))
        return self.is_running or bool((is_in_doubt or self._is_blamed) and self._new_nodes)

    def newly_failing(self, elsewhere: list[Awaited]) -> list[Awaited]:
        """The workloads that the refresh has touched, and that nobody awaits any more."""
        step, nodes, refresh_id = self.step, self._new_nodes, self.own.refresh_id or ""
        rest = nodes[OLDEST_NODES:]
        drawn = step.outside.rng.sample(rest, min(len(rest), RANDOM_NODES))
        awaited = {a.workload for each in (self.own, *self._others) for a in each.awaited}
        failing = (
            workloads.lineage(pod)
            for node in (*nodes[:OLDEST_NODES], *drawn)
            for pod in step.outside.cluster.pods_on(node.name)
            if not pod.is_finished
            if (replica := recovery.as_replica(pod, step.settings, step.now)).is_crashing
            or replica.was_ready
        )
        theirs = (short.workload for short in elsewhere if self.is_running)
        keys = sorted({key for key in (*failing, *theirs) if key and key not in awaited})
        counts = filter(
            None, map(step.outside.state.counts.of(refresh_id).get, map("/".join, keys))
        )
        return [first.but(is_on_record=True) for first in islice(counts, MOST_AWAITED)]

    def move_stuck_pods(self) -> None:
        """Evicts them with all the new nodes cordoned, so that they start on old ones.

        Unless a refresh is replacing those nodes, the sweep lifts the cordons within a minute.
        """
        step, new = self.step, {node.name for node in self._new_nodes}
        is_over, cluster = not self.is_running and self._is_blamed, step.outside.cluster
        # A pod that another group tries on old nodes proves nothing if it lands on these. Those
        # from before its trial stay, as this refresh's own evidence.
        tried = {
            awaited.workload: (awaited, int(each.failed_at or 0))
            for each, awaited in step.awaited()
            if self.is_running and each.group != self.own.group and str(awaited) in each.on_trial
        }
        for each in (self.own, *self._others):
            due = (a for a in each.awaited if str(a) in each.on_trial or (is_over and a.is_short))
            tried |= {awaited.workload: (awaited, 0) for awaited in due}
        in_turn = [pair for pair in tried.values() if new and not pair[0].balancer]
        open_nodes = (node.name for node in self._new_nodes if not node.is_cordoned)
        for awaited, since in step.outside.rng.sample(in_turn, len(in_turn)):
            pods = (p for p in observe.recovery.pods_of(step, awaited) if p.created_at >= since)
            stuck = [pod for pod in pods if pod.spec.node_name in new and self._is_stuck(pod)]
            if stuck and workloads.has_room(cluster, stuck[0], lambda node: node.name not in new):
                nodes = filter(None, (cluster.get(Node, "nodes", name) for name in open_nodes))
                for patch in (patch for node in nodes for patch in marks.cordon(node)):
                    Live(step).perform(patch)
                for pod in stuck:
                    Live(step).perform(Evict(pod))

    def _is_stuck(self, pod: Pod) -> bool:
        """One that is merely starting could turn Ready before its eviction arrives."""
        timing, is_down = (self.step.settings, self.step.now), not (pod.is_ready or pod.is_deleting)
        return is_down and shortfall.is_failing(recovery.as_replica(pod, *timing), 0, *timing)

    @cached_property
    def _others(self) -> list[Recovery]:
        own, every = self.own, self.step.recoveries() if self.own.refresh_id else ()
        others = (each for each in every if each.instance_id != own.instance_id)
        return [each for each in others if each.refresh_id == own.refresh_id]

    @cached_property
    def _record(self) -> RefreshRecord | None:
        return self.step.outside.state.refresh(self.own.group, self.own.refresh_id or "")

    @property
    def _is_blamed(self) -> bool:
        blame = self._record and self._record.blame
        return bool(blame and self.step.now < blame.at + BLAME_SECONDS)

    @cached_property
    def _new_nodes(self) -> list[Listed]:
        """The oldest first. Once the refresh has ended, later nodes may have a mended image."""
        step, refresh = self.step, self.step.refresh()
        is_latest = refresh and refresh.id == self.own.refresh_id
        until = refresh.started_at if refresh and not is_latest else step.now + 1
        passed = () if self.is_running or not self._record else self._record.passed
        members = {
            member.instance_id
            for member in step.group().members
            if (self.is_running and member.is_launching) or member.is_in_service
            if self.is_running
            or member.template in passed
            or (is_latest and refresh and refresh.desires(member.template))
        }
        listed = (node for node in observe.recovery.nodes(step) if node.instance_id in members)
        new = (node for node in listed if (self.own.new_since or 0) <= node.created_at < until)
        return sorted(new, key=lambda node: node.created_at)
