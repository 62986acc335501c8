"""Which pods get a replacement before they go."""

from handover.decide.departure import surge
from handover.model.controllers import Controller, DisruptionBudget
from handover.model.volumes import VolumeClaim
from tests.decide.builders import pod, settings, surged_pod, table

ASKS, DECLINES = {"node-handover/surge": "true"}, {"node-handover/surge": " False"}
NO_EXTRA_POD = "its Deployment's strategy allows no extra pod"


def needing(healthy):
    return [DisruptionBudget(name="web", expected_pods=3, desired_healthy=healthy)]


@table(
    "given, is_single, budgets, expected",
    {
        "a single replica": (pod(), True, [], True),
        "one under a budget that allows nothing": (pod(), False, needing(3), True),
        "one that asks": (pod(annotations=ASKS), False, [], True),
        "not one of several": (pod(), False, needing(2), False),
        "nor one that does not serve": (pod(ready=False), True, [], False),
        "nor a DaemonSet's": (pod(annotations=ASKS, owner="DaemonSet"), True, [], False),
        "nor one that has surged": (surged_pod(), True, [], False),
    },
)
def test_a_surge_is_needed_by(given, is_single, budgets, expected):
    assert surge.is_needed(given, is_single, budgets) is expected


def obstacle(annotations=None, access=(), hashed=True, allowed=True, **strategy):
    labels = {"pod-template-hash": "abc"} if hashed else {}
    given = pod(annotations=annotations or {}).model_copy(update={"labels": labels})
    claims = [VolumeClaim(name="data", access_modes=[mode]) for mode in access]
    owner = Controller(name="shop", **strategy)
    return surge.obstacle(given, owner, claims, settings(surge=allowed))


@table(
    "case, expected",
    {
        "nothing by default": ({}, None),
        "nor a small percentage": ({"max_surge": "10%"}, None),
        "nor a shared volume": ({"access": ["ReadWriteMany"]}, None),
        "Recreate": ({"strategy": "Recreate"}, NO_EXTRA_POD),
        "no surge": ({"max_surge": 0}, NO_EXTRA_POD),
        "or none in per cent": ({"max_surge": "0%"}, NO_EXTRA_POD),
        "unless the pod opts in": ({"strategy": "Recreate", "annotations": ASKS}, None),
        "opting out": ({"annotations": DECLINES}, 'it is annotated node-handover/surge: "false"'),
        "the setting": ({"allowed": False, "annotations": ASKS}, "the surge setting is off"),
        "another owner": ({"hashed": False}, "it does not belong to a Deployment"),
        "its own volume": ({"access": ["ReadWriteOnce"]}, "its volume claim data is ReadWriteOnce"),
    },
)
def test_what_stands_in_a_surges_way(case, expected):
    assert obstacle(**case) == expected
