"""One worker's turn at one action: what it has read so far. Nothing here writes."""

import math
from collections.abc import Iterable
from contextlib import AbstractContextManager, suppress
from dataclasses import dataclass, field
from functools import cached_property, partial

from handover import names
from handover.decide import effects, losses, recovery, shortfall
from handover.decide.departure import cut_off
from handover.decide.timing import Timing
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
        found = [
            loss
            for loss in self._inspector.losses_on(self.node, self.pods)
            if self.keeps(loss.kind)
        ]
        short = self._cannot_be_spared()
        return (*found, *(loss for loss in short if self._keeps_for_now(loss.kind)))

    def _keeps_for_now(self, kind: LossKind) -> bool:
        """The policy `terminate` accepts it only at the deadline, so a rollback comes in time."""
        tag = self.known_group.tags.get(names.IGNORE_CHECKS, "")
        is_waived = kind in self._waived or losses.is_listed(kind, [tag])
        return self.keeps(kind) or not (
            is_waived or self.action.is_forced or self.timing.is_overdue
        )

    def _cannot_be_spared(self) -> list[Loss]:
        """A rollback has to get its nodes through, so there only a last pod stays."""
        serving = [pod for pod in self.pods if recovery.is_expected_back(pod)]
        if not serving or self.without_aws or self.action.transition is not Transition.TERMINATE:
            return []
        is_short = partial(shortfall.is_short_by, settings=self.settings, now=self.now)
        is_any_short = any(is_short(a) for each in self.recoveries() for a in each.awaited)
        refresh = self.refresh() if is_any_short else None
        if not (refresh and refresh.was_under_way_at(self.began_at)) or refresh.is_undone:
            return []
        own = (a for r in self.recoveries() if r.refresh_id == refresh.id for a in r.awaited)
        short = {a.workload: a for a in (*self.short_in_other_groups(), *own) if is_short(a)}
        found = ((p, short.get(key)) for p in serving if (key := workloads.lineage(p)))
        return [losses.of_short_workload(pod, awaited) for pod, awaited in found if awaited]

    def short_in_other_groups(self) -> list[Awaited]:
        """A stopped refresh has no say, or it would keep the other groups from going back."""
        found, since = [], self.now - self.durations.for_controller
        for each in self.recoveries():
            short = [awaited for awaited in each.awaited if awaited.is_short]
            if short and each.refresh_id and each.group != self.action.group:
                with suppress(GroupMissing):
                    refresh = self.outside.groups.latest_refresh(each.group, since)
                    if refresh and refresh.is_running and refresh.id == each.refresh_id:
                        found += [awaited for awaited in short if not awaited.balancer]
        return found

    def keeps(self, kind: LossKind) -> bool:
        tag = self.known_group.tags.get(names.IGNORE_CHECKS, "")
        is_accepted = self.action.is_hurried or losses.is_accepted(kind, self.settings, [tag])
        return not (is_accepted or kind in self._waived)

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
        refresh, keys = None if self.without_aws else self.refresh(), [self.action.instance_id]
        keys += [refresh.id] if refresh and refresh.was_under_way_at(self.began_at) else []
        waivers = self.outside.state.waivers.of(self.action.group).all()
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

    def drain_queue(self) -> list[QueuePosition]:
        return list(self.outside.state.drain_queue.all().values())

    def own_recovery(self) -> Recovery | None:
        return self.outside.state.recoveries.get(self.action.instance_id)

    def recoveries(self, *, afresh: bool = False) -> list[Recovery]:
        """Of all groups, as this worker read them a moment ago."""
        if afresh:
            self.outside.cache.forget("recoveries")
        not_before = self.now - self.durations.brief_reuse
        read = self.outside.state.recoveries.all
        return list(self.outside.cache.local("recoveries", not_before, read).values())

    def refresh(self) -> Refresh | None:
        """Its group's latest, and so the one that the action is part of, if any."""
        return self.outside.groups.latest_refresh(self.action.group, self.action.started_at)

    def is_still_waiting(self) -> bool:
        member = self.group().member(self.action.instance_id)
        state = self.action.hook.wait_state
        # A group does not list its warm pool.
        return member.state == state if member else state.startswith("Warmed:")

    def is_in_refresh(self) -> bool:
        refresh = self.refresh()
        return refresh is not None and refresh.status in REFRESHING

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
