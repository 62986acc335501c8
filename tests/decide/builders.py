"""Small values for the rules to decide on, and a plain way to state what they decided."""

import pytest

from handover import names
from handover.decide.effects import Remember, Share
from handover.decide.verdicts import Finish, Next, Wait
from handover.model.action import Action, Phase, Transition
from handover.model.action_parts import Deregistration
from handover.model.balancers import Balancer, Health, Kind, Owner, Reading, Target
from handover.model.clock import Clock, Stall, StallKind
from handover.model.controllers import Controller
from handover.model.groups import Group, Member
from handover.model.objects import Condition, Node, Pod, Service
from handover.settings import Settings

# Every action starts at 1000, for instance i-1, whose node is n1.
WEB = "arn:aws:elasticloadbalancing:eu-west-1:123456789012:targetgroup/web/1"
LOCAL = Service(name="web", namespace="shop", selector={"app": "web"}, traffic_policy="Local")
EXCLUDED = {names.EXCLUSION_LABEL: "true"}


def table(columns, rows):
    """Parametrizes a test from a dict whose keys name the behaviours."""
    return pytest.mark.parametrize(columns, list(rows.values()), ids=list(rows))


def settings(**changes):
    return Settings(cluster_name="shop", auto_scaling_groups=["workers"], **changes)


def termination(**changes):
    usual = {
        "instance_id": "i-1",
        "sequence": 1,
        "transition": Transition.TERMINATE,
        "group": "workers",
        "wait_state": "Terminating:Wait",
        "started_at": 1000,
        "phase": Phase.DRAIN,
        "phase_started_at": 1000,
    }
    return Action(**usual | {"clock": Clock(started_at=1000)} | changes)


def clock(started_at=1000, runs_until=None, **stalled_since):
    """As in `clock(blocked=1200)`."""
    stalls = (Stall(kind=StallKind[k.upper()], since=at) for k, at in stalled_since.items() if at)
    return Clock(started_at=started_at, runs_until=runs_until, stall=next(stalls, None))


def launch(**changes):
    usual = {"transition": Transition.LAUNCH, "wait_state": "Pending:Wait", "phase": Phase.JOIN}
    return termination(**usual | changes)


def node(ready="True", taint=None, **fields):
    taints = [{"key": taint, "effect": "NoSchedule"}] if taint else []
    return Node(name="n1", conditions=[{"type": "Ready", "status": ready}], taints=taints, **fields)


def pod(name="web-1", ready=True, owner="ReplicaSet", **fields):
    """The pod web-1 has the label app=web, and an owner named web."""
    app = name.partition("-")[0]
    return Pod(
        name=name,
        namespace=fields.pop("namespace", "shop"),
        uid=name,
        address=f"address-of-{name}",
        labels={"app": app},
        owners=[{"kind": owner, "name": app, "controller": True}] if owner else [],
        conditions=[{"type": "Ready", "status": str(ready)}],
        **fields,
    )


def surged_pod():
    return pod(owner=None, annotations={names.SURGED_FROM_ANNOTATION: "web"})


def daemon_set(**template):
    return Controller(name="agent", namespace="shop", template=template)


def group(*states, desired=1, **fields):
    """Its members are i-1, i-2 and so on."""
    members = (Member(f"i-{n}", "workers", state) for n, state in enumerate(states, start=1))
    return Group("workers", desired, tuple(members), **fields)


def balancer(owner=Owner.NAMED, kind=Kind.APPLICATION, **fields):
    return Balancer(WEB, kind, owner, ports=(80,), **fields)


def reading(healths, at=1000):
    return Reading(tuple(Target(name, 80, Health(health)) for name, health in healths.items()), at)


def departure(**changes):
    usual = {"ports": (80,), "delay": 30, "propagation": 20, "asked_at": 1000, "look_at": 1000}
    return Deregistration(**{"balancer": WEB} | usual | changes)


def told(decision):
    """What a decision does, in order and without its bookkeeping, and then what comes next."""
    if decision is None:
        return None
    acts = [str(act) for act in decision.effects if not isinstance(act, Remember | Share)]
    match decision.then:
        case Wait(reason=reason, blocked=blocked):
            return [*acts, f"blocked: {reason}" if blocked else reason]
        case Finish(outcome=outcome, reason=reason):
            return [*acts, f"{outcome}: {reason}"]
        case Next(phase=phase):
            return [*acts, f"go to {phase}" if phase else "next"]
    return [*acts, type(decision.then).__name__.lower()]


def remembered(decision):
    changes = {}
    for effect in decision.effects:
        if isinstance(effect, Remember):
            changes.update(effect.changes)
    return changes


def fields_of(value, expected):
    """Only the fields that a row speaks of."""
    return {name: getattr(value, name) for name in expected}


CUT_OFF = Condition(
    type="Ready", status="False", reason=names.CUT_OFF_REASON, last_transition_time=1000
)
JUST_MARKED = pod().model_copy(update={"conditions": (CUT_OFF,)})
