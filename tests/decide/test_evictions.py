"""The order in which pods leave a node, and when one is no longer awaited."""

from handover.decide.departure import evictions, pods
from handover.decide.departure.replacement import Room, Shortfall, Workload
from handover.decide.timing import Timing
from handover.decide.verdicts import Disposition
from tests.decide.builders import LOCAL, departure, node, pod, settings, table, termination

CRITICAL = pod("dns-1", spec={"priority": 2_000_000_000})
ORDINARY, NODE_LOCAL = pod("api-1"), pod("web-1")
STOPPING = pod("api-2", deletion_due=1030, deletion_grace=30)


def judged(*present, ready="True", drained=True, now=1010, **action):
    facts = evictions.PodsOnNode(node(ready), present, (LOCAL,))
    leaving = termination(departures=(departure(drained=drained),), **action)
    return {
        verdict.pod.name: verdict
        for verdict in evictions.judge(facts, Timing(leaving, settings(), now))
    }


@table(
    "given, disposition",
    {
        "an ordinary pod goes at once": (ORDINARY, Disposition.GOES),
        "a Local Service's waits for the targets": (NODE_LOCAL, Disposition.AFTER_TARGETS),
        "so does one on the host's network": (
            pod("api-1", spec={"host_network": True}),
            Disposition.AFTER_TARGETS,
        ),
        "and one with a host port": (
            pod("api-1", spec={"containers": [{"ports": [{"host_port": 80}]}]}),
            Disposition.AFTER_TARGETS,
        ),
        "and one that asks to": (
            pod("api-1", annotations={"node-handover/evict-last": "true"}),
            Disposition.AFTER_TARGETS,
        ),
        "a critical pod goes last": (CRITICAL, Disposition.LAST),
        "a DaemonSet's stays": (pod(owner="DaemonSet"), Disposition.STAYS),
        "a static pod stays": (
            pod(annotations={"kubernetes.io/config.mirror": "1"}),
            Disposition.STAYS,
        ),
        "a finished pod stays": (pod(phase="Succeeded"), Disposition.STAYS),
    },
)
def test_a_pod_among_others_while_the_targets_drain(given, disposition):
    assert judged(given, pod("other-1"), drained=False)[given.name].disposition is disposition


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
    verdicts = judged(*present, drained=drained)
    assert [name for name in verdicts if verdicts[name].disposition is Disposition.GOES] == due
    assert [
        name
        for name in verdicts
        if verdicts[name].disposition in (Disposition.AFTER_TARGETS, Disposition.LAST)
    ] == later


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
    verdict = judged(given, ready=ready, now=now)["api-2"]
    left = Disposition.LEFT_BEHIND, f"pod shop/api-2 is left behind: {cause} has not let it go"
    awaited = Disposition.STOPPING, "waiting for pod shop/api-2 to stop"
    assert (verdict.disposition, verdict.reason) == (left if cause else awaited)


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
    "given, rounds, disposition",
    {
        "a late pod is chased": (pod(created_at=1050), 2, Disposition.GOES),
        "for three rounds": (pod(created_at=1050), 3, Disposition.LEFT_BEHIND),
        "an early one is never given up": (pod(created_at=900), 3, Disposition.GOES),
        "nor one that is stopping": (
            pod(created_at=1050, deletion_due=1085),
            3,
            Disposition.STOPPING,
        ),
    },
)
def test_chasing(given, rounds, disposition):
    assert (
        judged(given, cordoned_at=1000, late_rounds=rounds, now=1060)["web-1"].disposition
        is disposition
    )


LET_FINISH = {"node-handover/let-finish": "true"}


@table(
    "annotations, policy, setting, finishes",
    {
        "a Job is cut short unless it asks": ({}, "Never", "annotated", False),
        "it can ask in our words": (LET_FINISH, "Never", "annotated", True),
        "as people type them": (
            {"node-handover/let-finish": "True "},
            "OnFailure",
            "annotated",
            True,
        ),
        "in Karpenter's": ({"karpenter.sh/do-not-disrupt": "true"}, "Never", "annotated", True),
        "for a time": ({"karpenter.sh/do-not-disrupt": "1m30s"}, "Never", "annotated", True),
        "until that is up": ({"karpenter.sh/do-not-disrupt": "50s"}, "Never", "annotated", False),
        "or in Cluster Autoscaler's": (
            {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"},
            "Never",
            "annotated",
            True,
        ),
        "a server never finishes": (LET_FINISH, "Always", "all", False),
        "every Job can be let finish": ({}, "Never", "all", True),
        "but for one that declines": ({"node-handover/let-finish": "false"}, "Never", "all", False),
        "or none": (LET_FINISH, "Never", "none", False),
    },
)
def test_a_pod_that_runs_to_completion(annotations, policy, setting, finishes):
    job = pod(
        owner="Job", annotations=annotations, restart_policy=policy, started_at=950, phase="Running"
    )
    assert pods.may_finish(job, settings(wait_for_jobs=setting), 1010) is finishes


@table(
    "held, now, disposition",
    {
        "is refused": ({"refusals": {"api-1": "no"}}, 1060, Disposition.GOES),
        "its operator may yet move": ({"refusals": {"api-1": "no"}}, 1059, Disposition.LAST),
        "may stop at any moment": ({"asked": frozenset({"api-1"})}, 1060, Disposition.LAST),
    },
)
def test_a_critical_pod_with_a_replica_elsewhere_behind_a_pod_that(held, now, disposition):
    workload = Workload("dns", 2, (CRITICAL, pod("dns-2", spec={"node_name": "n2"})))
    facts = evictions.PodsOnNode(
        node(), (ORDINARY, CRITICAL), workloads={"dns-1": workload}, **held
    )
    verdicts = evictions.judge(facts, Timing(termination(), settings(), now))

    assert verdicts[1].disposition is disposition


def test_a_critical_pod_stays_for_a_single_replica_that_awaits_a_node():
    elsewhere = Workload("dns", 2, (CRITICAL, pod("dns-2", spec={"node_name": "n2"})))
    single = Workload("api", 1, (ORDINARY,), Room.COMING, Shortfall(is_kept=True))
    workloads = {"dns-1": elsewhere, "api-1": single}
    facts = evictions.PodsOnNode(node(), (ORDINARY, CRITICAL), workloads=workloads)
    verdicts = evictions.judge(facts, Timing(termination(), settings(), 1060))

    assert [each.disposition for each in verdicts] == [Disposition.HELD, Disposition.LAST]


def test_a_critical_pod_overtakes_none_while_the_nodes_targets_drain():
    workload = Workload("dns", 2, (CRITICAL, pod("dns-2", spec={"node_name": "n2"})))
    held = {"refusals": {"api-1": "no"}, "workloads": {"dns-1": workload}}
    facts = evictions.PodsOnNode(node(), (ORDINARY, CRITICAL), **held)
    timing = Timing(termination(departures=(departure(),)), settings(), 1060)

    assert evictions.judge(facts, timing)[1].disposition is Disposition.LAST


def test_a_critical_pod_stays_for_a_job_that_is_finishing():
    job = pod("job-1", owner="Job", annotations=LET_FINISH, restart_policy="Never")
    verdicts = judged(job, CRITICAL, now=1060)
    assert (verdicts["job-1"].disposition, verdicts["dns-1"].disposition) == (
        Disposition.FINISHING,
        Disposition.LAST,
    )


@table(
    "now, action, disposition",
    {
        "order and grace hold while there is time": (
            1070,
            {"reclaim_at": 1120},
            (Disposition.STOPPING, Disposition.LAST),
        ),
        "not in a reclaim's last seconds": (
            1075,
            {"reclaim_at": 1120, "forced_at": 1075},
            (Disposition.GOES, Disposition.GOES),
        ),
        "nor in those of a forced drain": (
            4600,
            {"forced_at": 1010},
            (Disposition.GOES, Disposition.GOES),
        ),
    },
)
def test_a_long_grace_period_before_a_critical_pod(now, action, disposition):
    slow = pod("api-1", deletion_due=9000, deletion_grace=8000)
    verdicts = judged(slow, CRITICAL, now=now, **action)
    assert (verdicts["api-1"].disposition, verdicts["dns-1"].disposition) == disposition
