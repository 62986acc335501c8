"""Each figure that has a target, with the most that it may be."""

import math

from tests.bench.orderings import FLOOR_SECONDS, HANDOVER, POLL_SECONDS, SEQUENTIAL

EVERY_FLEET_CASE = dict.fromkeys(
    ("hooks_timed_out", "hooks_left_open", "lambdas_timed_out", "promises_broken", "forced"), 0
)
WITHIN_ELB_LIMIT = {"elb_account_busiest_minute_per_second": 10, "elb_share_throttled": 0.01}
FLEET_CASES = {
    "30-pods": {"against_floor": 1.15, "reads_per_evicted_pod": 3, "auto_scaling_per_second": 3},
    "110-pods": {"against_floor": 1.15, "reads_per_evicted_pod": 3, "auto_scaling_per_second": 3},
    "last-node": {"reads_per_evicted_pod": 6},
    # At the ten calls a second that Auto Scaling is assumed to allow, 500 hooks alone add 45 s.
    "500-of-1000": {"against_floor": 1.25, "reads_per_evicted_pod": 3},
    "500-launches": {"against_floor": 1.5},
    "1-group": {"auto_scaling_per_second": 3},
    "50-groups": {"auto_scaling_per_second": 3},
    "60-target-groups": WITHIN_ELB_LIMIT,
    "300-target-groups": WITHIN_ELB_LIMIT,
    "attached-too": {"against_floor": 1.15, "failed_requests": 0},
    "unprepared": {"against_floor": 1.15, "failed_requests": 0},
    "refresh": {"against_ideal": 1.15, "failed_requests": 0},
    "uneven": {"against_ideal": 1.25, "failed_requests": 0},
    "5000-deployments": {"largest_item_kb": 200},  # DynamoDB's limit is 400.
}
EVERY_LAB_CASE = dict.fromkeys(
    ("hooks_timed_out", "invocations_failed", "forced", "pods_undrained"), 0
)
LAB_CASES = {
    "attached": {"against_floor": 1.15, "failed_requests": 0},
    "real_fleet": {"reads_per_evicted_pod": 3},
}


def compare(figures):
    ours, sequential = figures["orderings"][HANDOVER], figures["orderings"][SEQUENTIAL]
    crowd, scale, calls = (
        figures["crowd"],
        figures["scale"],
        figures["counts"]["elb_calls_per_group"],
    )
    return [
        ("failed requests", ours["failed"], 0),
        ("termination against the floor", ours["seconds"] / FLOOR_SECONDS, 1.1),
        ("against deregister-then-drain", ours["seconds"] / sequential["seconds"], 0.6),
        ("seconds from healthy to CONTINUE", ours["slowest_continue_seconds"], POLL_SECONDS + 1),
        ("ELB calls per group", max(calls.values()), 4),
        (
            "spread of those across delays and accounts",
            max(calls.values()) - min(calls.values()),
            0,
        ),
        ("50 nodes: slowest hook against half-time", crowd["slowest_seconds"] / 1800, 1),
        ("50 nodes: ELB reads a second", crowd["elb_reads_per_second"], 5),
        (
            "Kubernetes bytes, large against small",
            scale["large"]["bytes"] / scale["small"]["bytes"],
            1.5,
        ),
        ("peak MB of a step", max(size["peak_mb"] for size in scale.values()), 200),
        ("cold start against the baseline", figures["cold_start"]["ratio"], 0.7),
        ("peak MB of doctor", figures["doctor_memory"]["peak_mb"], 500),
        *compare_fleet(figures["fleet"]),
        *(
            (f"{part}, in the lab: {name.replace('_', ' ')}", figures[part][name], limit)
            for part, limits in LAB_CASES.items()
            for name, limit in (EVERY_LAB_CASE | limits).items()
        ),
    ]


def compare_fleet(cases):
    return [
        (
            f"{case}: {name.replace('_', ' ')}",
            math.inf if measured[name] is None else measured[name],
            limit,
        )
        for case, measured in cases.items()
        for name, limit in (EVERY_FLEET_CASE | FLEET_CASES.get(case, {})).items()
    ]
