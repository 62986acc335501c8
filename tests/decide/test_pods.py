"""The order in which pods leave a node, and when one is no longer awaited."""

from handover.decide import pods
from handover.decide.pods import Wave
from tests.decide.builders import LOCAL, node, pod, table, termination

CRITICAL = pod("dns-1", spec={"priority": 2_000_000_000})
ORDINARY, NODE_LOCAL = pod("api-1"), pod("web-1")
STOPPING = pod("api-2", deletion_due=1030, deletion_grace=30)


@table(
    "given, wave",
    {
        "an ordinary pod goes at once": (ORDINARY, Wave.AT_ONCE),
        "a Local Service's waits for the targets": (NODE_LOCAL, Wave.AFTER_TARGETS),
        "so does one on the host's network": (
            pod("api-1", spec={"host_network": True}),
            Wave.AFTER_TARGETS,
        ),
        "and one with a host port": (
            pod("api-1", spec={"containers": [{"ports": [{"host_port": 80}]}]}),
            Wave.AFTER_TARGETS,
        ),
        "and one that asks to": (
            pod("api-1", annotations={"node-handover/evict-last": "true"}),
            Wave.AFTER_TARGETS,
        ),
        "a critical pod goes last": (CRITICAL, Wave.LAST),
        "a DaemonSet's stays": (pod(owner="DaemonSet"), Wave.NEVER),
        "a static pod stays": (pod(annotations={"kubernetes.io/config.mirror": "1"}), Wave.NEVER),
        "a finished pod stays": (pod(phase="Succeeded"), Wave.NEVER),
    },
)
def test_wave(given, wave):
    assert pods.wave_of(given, (LOCAL,)) is wave


def test_a_cluster_services_pod_takes_no_local_traffic():
    service = LOCAL.model_copy(update={"traffic_policy": "Cluster"})
    assert not pods.takes_local_traffic(NODE_LOCAL, (service,))


@table(
    "present, drained, due, later",
    {
        "node-local pods wait for the targets": (
            [ORDINARY, NODE_LOCAL],
            False,
            ["api-1"],
            ["web-1"],
        ),
        "and go once those have drained": ([ORDINARY, NODE_LOCAL], True, ["api-1", "web-1"], []),
        "critical pods wait for the others": ([CRITICAL, ORDINARY], True, ["api-1"], ["dns-1"]),
        "until those have stopped": ([CRITICAL, STOPPING], True, [], ["dns-1"]),
        "but not for a DaemonSet's": ([CRITICAL, pod(owner="DaemonSet")], True, ["dns-1"], []),
        "a critical node-local pod waits for the targets too": (
            [pod(spec={"priority": 2_000_000_000})],
            False,
            [],
            ["web-1"],
        ),
    },
)
def test_order(present, drained, due, later):
    found = pods.sort(tuple(present), (LOCAL,), node(), termination(), drained, 1010)
    assert [each.name for each in found.due] == due
    assert [each.name for each in found.later] == later


HELD = pod("api-2", deletion_due=1030, deletion_grace=30, finalizers=["backup"])


@table(
    "given, ready, now, cause",
    {
        "it is awaited for a minute past its grace": (STOPPING, "True", 1089, None),
        "and no longer": (STOPPING, "True", 1090, "its kubelet"),
        "a finalizer is named": (HELD, "True", 1090, "finalizer backup"),
        "a dead kubelet gets the minute": (STOPPING, "Unknown", 1059, None),
        "but not the grace": (STOPPING, "Unknown", 1060, "its kubelet"),
    },
)
def test_a_stopping_pod(given, ready, now, cause):
    found = pods.sort((given,), (), node(ready), termination(), True, now)
    left = (f"pod shop/api-2 is left behind: {cause} has not let it go",)
    assert (found.stopping, found.given_up) == (((), left) if cause else ((given,), ()))


TOLERANT = {"tolerations": [{"operator": "Exists"}]}


@table(
    "given, cordoned_at, late",
    {
        "nothing is late before the cordon": (pod(created_at=2000), None, False),
        "the scheduler may lag behind the cordon": (pod(created_at=1009), 1000, False),
        "by ten seconds at most": (pod(created_at=1010), 1000, True),
        "a tolerant pod is late from that second on": (
            pod(created_at=1000, spec=TOLERANT),
            1000.5,
            True,
        ),
        "and not before": (pod(created_at=999, spec=TOLERANT), 1000.5, False),
    },
)
def test_arrived_late(given, cordoned_at, late):
    assert pods.arrived_late(given, termination(cordoned_at=cordoned_at)) is late


@table(
    "created_at, rounds, given_up",
    {
        "a late pod is chased": (1050, 2, ()),
        "for three rounds": (
            1050,
            3,
            ("pod shop/web-1 is left behind: pods keep arriving despite the cordon",),
        ),
        "an early one is never given up": (900, 3, ()),
    },
)
def test_chasing(created_at, rounds, given_up):
    action = termination(cordoned_at=1000, late_rounds=rounds)
    found = pods.sort((pod(created_at=created_at),), (), node(), action, True, 1060)
    assert found.given_up == given_up
    assert len(found.due) == 1 - len(given_up)


def test_a_late_pod_that_is_stopping_is_still_awaited():
    late = pod(created_at=1050, deletion_due=1085)
    action = termination(cordoned_at=1000, late_rounds=3)
    assert pods.sort((late,), (), node(), action, True, 1060).stopping == (late,)
