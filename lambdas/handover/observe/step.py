"""One worker's turn at one action: what it has read so far. Nothing here writes."""

import math
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cached_property

from handover import names
from handover.decide import effects, losses, recovery
from handover.decide.departure import cut_off
from handover.decide.shortfall import is_short_by
from handover.decide.timing import Timing
from handover.decide.verdicts import Verdict
from handover.durations import Durations
from handover.errors import GroupMissing, Unavailable
from handover.kube import workloads
from handover.model.action import Action, Transition
from handover.model.balancers import Balancer
from handover.model.controllers import DisruptionBudget
from handover.model.drain_queue import Ahead, QueuePosition, ahead_of
from handover.model.groups import REFRESHING, Group, Machine, Refresh
from handover.model.losses import Loss, LossKind
from handover.model.objects import Node, Pod, Service
from handover.model.recovery import Awaited, Recovery, WorkloadKey
from handover.observe.losses import Inspector
from handover.outside import Outside
from handover.settings import Settings


@dataclass
class Step:
    outside: Outside
    action: Action  # only the driver changes this
    stop_by: float = math.inf
    acts: bool = True  # a recovery's check only looks, so an older reading of the groups will do
    is_cluster_down: bool = False
    without_cluster: bool = False  # it goes on as if there were no Node
    refusals: dict[str, str] = field(default_factory=dict)  # why each pod would not leave, by UID
    asked: dict[str, str] = field(default_factory=dict)  # the pods that it evicted, by UID
    tried: set[str] = field(default_factory=set)  # its patches, by purpose or by the pod's UID
    # Running pods that were listed for a count, with when. The first eviction uses them too.
    counted: dict[WorkloadKey, tuple[float, list[Pod]]] = field(default_factory=dict)
    without_aws: bool = False  # it knows of no group and no load balancer
    skips_target_waits: bool = False  # set by a rehearsal, to see what would come after them
    checks_old_nodes: bool = True  # one round a step, so that its own launch goes on too
    verdicts: list[Verdict] = field(default_factory=list)  # on its pods, for a rehearsal to show
    is_unsaved: bool = False  # a rule has remembered something that is not stored yet
    is_rehearsal: bool = False  # so nobody is told of anything
    _ahead: Ahead | None = None
    _groups: tuple[Group, ...] = ()

    @property
    def timing(self) -> Timing:
        return self.outside.timing(self.action)

    @property
    def settings(self) -> Settings:
        return self.outside.settings.overridden(self.action.overrides)

    @property
    def durations(self) -> Durations:
        return self.settings.durations

    @property
    def now(self) -> float:
        return self.outside.clock()

    def in_time(self, until: float = math.inf) -> AbstractContextManager[None]:
        return self.outside.time_limit.until(min(until, self.stop_by))

    def forget_reads(self) -> None:
        self.__dict__.pop("node", None)
        self.forget_pods()

    def forget_pods(self) -> None:
        self.__dict__.pop("listed_pods", None)

    def forget_what_is_changed_by(self, effect: effects.Write) -> None:
        match effect:
            case effects.PatchNode() | effects.Evict():
                self.forget_reads()
            case effects.Surge() | effects.MarkUnready():
                self.forget_pods()
            case effects.Share():
                self._ahead = None
                self.outside.cache.forget("recoveries")

    @cached_property
    def machine(self) -> Machine | None:
        """None if EC2 will not say, and then the instance counts as alive."""
        with suppress(Unavailable):
            return self.outside.ec2.machine(self.action.instance_id)
        return None

    @property
    def began_at(self) -> float:
        """A launch begins before its hook, and a refresh may start in between."""
        action = self.action
        is_new = action.transition is Transition.LAUNCH and action.sequence == 1
        return (is_new and self.machine and self.machine.launched_at) or action.started_at

    @property
    def is_dead(self) -> bool:
        return not self.action.phase.is_launching and bool(self.machine and self.machine.is_dead)

    @cached_property
    def node(self) -> Node | None:
        action = self.action
        if self.without_cluster or self.is_dead:
            return None
        if action.node:
            node = self.outside.nodes.again(action.node, action.instance_id)
            if node or not action.phase.is_launching:
                return node
        age = self.durations.reuse_of_lists if action.phase.is_launching else 0
        return self.outside.nodes.find(action.instance_id, self.machine, self.now - age)

    @property
    def node_as_read(self) -> Node | None:
        """None if the step has not read it since its last write. This reads nothing."""
        return self.__dict__.get("node")

    @property
    def node_name(self) -> str | None:
        """As last known. This reads nothing."""
        return self.node_as_read.name if self.node_as_read else self.action.node

    @cached_property
    def listed_pods(self) -> list[Pod]:
        return self.as_listed(self.outside.cluster.pods_on(self.node)) if self.node else []

    @property
    def pods(self) -> tuple[Pod, ...]:
        return tuple(self.as_seen(self.listed_pods))

    def budgets_of(self, pod: Pod) -> tuple[DisruptionBudget, ...]:
        """Their counts of healthy pods may be a minute old, since a namespace can have many."""
        return self.outside.budgets_of(pod, self.now - self.durations.for_controller)

    def services_of(self, *pods: Pod) -> tuple[Service, ...]:
        return self.outside.balancers.services(self.action.started_at).of(*pods)

    def losses(self) -> tuple[Loss, ...]:
        """What would be lost if its node left now. Nothing is kept from a node that has no time."""
        if self.action.is_hurried or self.node is None:
            return ()
        found = [x for x in self._inspector.losses_on(self.node, self.pods) if self.keeps(x.kind)]
        # The policy `terminate` accepts these only at the deadline, so a rollback comes in time.
        is_given_up = self.timing.is_overdue and not self.settings.keeps_what_would_be_lost
        short = () if is_given_up else self._cannot_be_spared()
        return (*found, *(loss for loss in short if not self._is_waived(loss.kind)))

    def _cannot_be_spared(self) -> list[Loss]:
        """A rollback has to get its nodes through, so there only a last pod stays."""
        serving = [pod for pod in self.pods if pod.is_ready and recovery.has_served(pod)]
        if not serving or self.without_aws or self.action.transition is not Transition.TERMINATE:
            return []
        settings, now = self.settings, self.now
        found = [pair for pair in self.awaited() if is_short_by(pair[1], settings, now)]
        if not (found and (refresh := self.own_refresh())) or refresh.is_undone:
            return []
        own = (a for r, a in found if r.refresh_id == refresh.id or r.new_since is None)
        short = {awaited.workload: awaited for awaited in (*self.short_in_other_groups(), *own)}
        keyed = ((pod, workloads.lineage(pod)) for pod in serving)
        return [losses.of_short_workload(pod, short[key]) for pod, key in keyed if key in short]

    def short_in_other_groups(self) -> list[Awaited]:
        """A stopped refresh has no say, or it would keep the other groups from going back."""
        found, since = [], self.now - self.durations.for_controller
        for each, awaited in (pair for pair in self.awaited() if pair[1].is_short):
            if each.refresh_id and each.group != self.action.group and not awaited.balancer:
                with suppress(GroupMissing):
                    refresh = self.outside.groups.latest_refresh(each.group, since)
                    if refresh and refresh.is_running and refresh.id == each.refresh_id:
                        found.append(awaited)
        return found

    def keeps(self, kind: LossKind) -> bool:
        is_accepted = self.action.is_hurried or losses.is_accepted(kind, self.settings, ())
        return not (is_accepted or self._is_waived(kind))

    def _is_waived(self, kind: LossKind) -> bool:
        tag = self.known_group.tags.get(names.IGNORE_CHECKS, "")
        return losses.is_listed(kind, [tag]) or kind in self._waived

    @cached_property
    def known_group(self) -> Group:
        """Without Auto Scaling, it is taken to waive nothing and to want a node."""
        name = self.action.group
        return Group(name, desired=1) if self.without_aws else self.outside.group(name)

    @cached_property
    def _inspector(self) -> Inspector:
        about = self.known_group, lambda name: name in self.ahead().nodes, self.action.started_at
        return Inspector(self.outside, *about, looks_ahead=False, settings=self.settings)

    @cached_property
    def _waived(self) -> set[str]:
        refresh = None if self.without_aws else self.own_refresh()
        waivers = self.outside.state.waivers.of(self.action.group).all()
        keys = self.action.instance_id, refresh.id if refresh else ""
        return {check for key in keys for check in waivers.get(key, ())}

    def as_seen(self, pods: Iterable[Pod]) -> list[Pod]:
        return [cut_off.as_stopping(pod, self.action, self.now) for pod in self.as_listed(pods)]

    def as_listed(self, pods: Iterable[Pod]) -> list[Pod]:
        """A rehearsal sees them as they would be by now."""
        return list(pods)

    def ahead(self) -> Ahead:
        """A node that joins the queue later is behind, so one reading lasts for the step."""
        if self._ahead is None:
            self._ahead = ahead_of(self.action.instance_id, self.drain_queue())
        return self._ahead

    @property
    def gone_nodes(self) -> set[str]:
        """This one, and those that it cannot count on."""
        return {self.node_name or "", *self.ahead().nodes}

    def drain_queue(self) -> list[QueuePosition]:
        return list(self.outside.state.drain_queue.all().values())

    def own_recovery(self) -> Recovery | None:
        return self.outside.state.recoveries.get(self.action.instance_id)

    def recoveries(self, *, afresh: bool = False) -> list[Recovery]:
        """Of all groups, as this worker read them a moment ago."""
        not_before = math.inf if afresh else self.now - self.durations.brief_reuse
        read = self.outside.state.recoveries.all
        return list(self.outside.cache.brief("recoveries", not_before, read).values())

    def awaited(self, *, afresh: bool = False) -> Iterator[tuple[Recovery, Awaited]]:
        return ((r, awaited) for r in self.recoveries(afresh=afresh) for awaited in r.awaited)

    def refresh(self, since: float = 0) -> Refresh | None:
        """Its group's latest."""
        since = max(since, self.action.started_at)
        return self.outside.groups.latest_refresh(self.action.group, since)

    def running_refresh(self) -> Refresh | None:
        return refresh if (refresh := self.refresh()) and refresh.is_running else None

    def own_refresh(self, since: float = 0) -> Refresh | None:
        """Only what began in a refresh is part of it."""
        refresh = self.refresh(since)
        return refresh if refresh and refresh.was_under_way_at(self.began_at) else None

    def is_in_refresh(self) -> bool:
        return (refresh := self.refresh()) is not None and refresh.status in REFRESHING

    def group(self) -> Group:
        return self.groups()[0]

    def groups(self) -> tuple[Group, ...]:
        """Its own comes first. One reading lasts for the step."""
        if not (self._groups or self.without_aws):
            groups = self.outside.groups.fresh() if self.acts else self.outside.groups.all()
            own = self.outside.group(self.action.group)
            self._groups = own, *(group for group in groups if group.name != own.name)
        return self._groups

    def balancers(self, *, by_address: bool = False) -> tuple[Balancer, ...]:
        known = () if self.without_aws else self._balancers
        return tuple(balancer for balancer in known if balancer.by_address == by_address)

    @cached_property
    def _balancers(self) -> tuple[Balancer, ...]:
        has_node = not (self.without_cluster or self.is_dead)
        return self.outside.balancers.of(self.group(), self.action.started_at, ask_cluster=has_node)
