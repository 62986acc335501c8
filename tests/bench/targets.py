"""Each figure that has a target, with the most that it may be."""

from tests.bench.orderings import FLOOR_SECONDS, HANDOVER, POLL_SECONDS, SEQUENTIAL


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
        ("peak MB of a step", max(found["peak_mb"] for found in scale.values()), 200),
        ("cold start against the baseline", figures["cold_start"]["ratio"], 0.7),
    ]
