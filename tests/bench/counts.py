"""Calls and cost at AWS's real timings. These are counts, so virtual time serves."""

import math
from collections import Counter

from handover.deployment import MEMORY_MB
from handover_lab.aws.elb import Group
from tests.simulation.world import World

# US dollars: list prices for us-east-1 as assumed here, with no free tier.
PRICES = {
    "lambda_gb_second_arm64": 0.0000133334,
    "lambda_request": 0.2e-6,
    "sqs_request": 0.4e-6,
    "dynamodb_write_kb": 0.625e-6,
    "dynamodb_read_4kb": 0.125e-6,
    "alarm_metric_month": 0.10,
    "custom_metric_month": 0.30,
    "dashboard_month": 3.00,
}
ALARM_METRICS, IDLE_METRICS, BUSY_METRICS = 11, 2, 12
MINUTES_A_MONTH = 30 * 24 * 60
# Lambda keeps five 20-second long polls open on each of the two queues.
IDLE_POLLS = 2 * 5 * 3 * MINUTES_A_MONTH


def measure(figures):
    step_seconds = figures["orderings"]["Handover"]["lambda_seconds_per_step"]
    per_node, per_sweep = one_replacement(), one_idle_sweep()
    idle = (
        MINUTES_A_MONTH * cost(per_sweep, step_seconds)
        + IDLE_POLLS * PRICES["sqs_request"]
        + ALARM_METRICS * PRICES["alarm_metric_month"]
        + IDLE_METRICS * PRICES["custom_metric_month"]
        + PRICES["dashboard_month"]
    )
    two_hours_of_metrics = BUSY_METRICS * PRICES["custom_metric_month"] * 120 / MINUTES_A_MONTH
    return {
        "elb_calls_per_group": {
            f"{delay} s delay, {foreign} foreign groups": elb_calls(delay, foreign)
            for delay in (30, 300)
            for foreign in (5, 500)
        },
        "per_node": dict(per_node) | {"lambda_seconds": round(per_node["steps"] * step_seconds, 1)},
        "dollars": {
            "refresh_of_200_nodes": round(
                200 * cost(per_node, step_seconds) + two_hours_of_metrics, 2
            ),
            "idle_month": round(idle, 2),
        },
        "prices": PRICES,
    }


def real_world(delay):
    world = World(propagation_seconds=None)
    for group in world.elb.groups.values():
        group.delay = delay
    return world


def elb_calls(delay, foreign):
    """For the first termination after a deployment, when nothing is cached yet."""
    world = real_world(delay)
    for number in range(foreign):
        world.elb.add(Group(f"theirs-{number}", tags={"elbv2.k8s.aws/cluster": "other"}))
    world.terminate(world.hosts_of("ingress")[0])
    world.settle()
    return round(sum(service.startswith("elb") for _, service, _, _ in world.calls) / 3, 2)


def one_replacement():
    world = real_world(delay=300)
    world.sweeps, world.image["ready_seconds"] = False, 90
    world.refresh()
    world.settle(seconds=7200)
    return Counter({name: math.ceil(count / 3) for name, count in usage(world).items()})


def one_idle_sweep():
    world = real_world(delay=300)
    world.run_until(lambda: world.count("SweepSucceeded"))
    return usage(world) + Counter(steps=1)


def usage(world):
    used = Counter(steps=sum("reason" in entry for entry in world.logs))
    used["queue_requests"] = 2 * used["steps"]  # Lambda's receive and delete
    for _, service, operation, parameters in world.calls:
        used["queue_requests"] += service == "sqs"
        used["table_requests"] += service == "dynamodb"
        if operation == "PutItem":
            item = parameters["Item"]
            # An open action is written to the index as well.
            used["table_write_kb"] += math.ceil(len(str(item)) / 1024) * (1 + ("is_open" in item))
        elif service == "dynamodb":
            used["table_read_units"] += 2
    return used


def cost(used, step_seconds):
    step = (
        step_seconds * MEMORY_MB / 1024 * PRICES["lambda_gb_second_arm64"]
        + PRICES["lambda_request"]
    )
    return (
        used["steps"] * step
        + used["queue_requests"] * PRICES["sqs_request"]
        + used["table_write_kb"] * PRICES["dynamodb_write_kb"]
        + used["table_read_units"] * PRICES["dynamodb_read_4kb"]
    )
