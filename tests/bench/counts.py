"""Calls and cost at AWS's real timings. These are counts, so virtual time serves."""

import math
from collections import Counter

from handover.inbox.terminating_scan import SCAN_AFTER_SECONDS
from handover.model.notice import Task
from handover_cdk.deployment import MEMORY_MB
from handover_lab.aws.elb import Group
from tests.simulation.world import World

# These are the assumed list prices for us-east-1, in US dollars and with no free tier.
PRICES = {
    "lambda_gb_second_arm64": 0.0000133334,
    "lambda_request": 0.2e-6,
    "sqs_request": 0.4e-6,
    "dynamodb_write_kb": 0.625e-6,
    "dynamodb_read_4kb": 0.125e-6,
    "alarm_metric_month": 0.10,
    "custom_metric_month": 0.30,
    "dashboard_month": 3.00,
    "cloudtrail_event_after_first_trail": 2e-5,
}
ALARM_METRICS, IDLE_METRICS, BUSY_METRICS = 14, 2, 12
MINUTES_A_MONTH = 30 * 24 * 60
# Lambda keeps five 20-second long polls open on each of the two queues.
IDLE_POLLS = 2 * 5 * 3 * MINUTES_A_MONTH


def measure(figures):
    step_seconds = figures["orderings"]["Handover"]["lambda_seconds_per_step"]
    per_minute = one_idle_minute()
    per_node = one_replacement(per_minute)
    idle = (
        MINUTES_A_MONTH * cost(per_minute, step_seconds)
        + IDLE_POLLS * PRICES["sqs_request"]
        + ALARM_METRICS * PRICES["alarm_metric_month"]
        + IDLE_METRICS * PRICES["custom_metric_month"]
        + PRICES["dashboard_month"]
    )
    trail_events = MINUTES_A_MONTH * per_minute["management_events"]
    two_hours_of_metrics = BUSY_METRICS * PRICES["custom_metric_month"] * 120 / MINUTES_A_MONTH
    return {
        "elb_calls_per_group": {
            f"{delay} s delay, {foreign} foreign groups": elb_calls(delay, foreign)
            for delay in (30, 300)
            for foreign in (5, 500)
        },
        "per_node": dict(per_node) | {"lambda_seconds": round(per_node["steps"] * step_seconds, 1)},
        "per_idle_minute": dict(per_minute),
        "dollars": {
            "refresh_of_200_nodes": round(
                200 * cost(per_node, step_seconds) + two_hours_of_metrics, 2
            ),
            "idle_month": round(idle, 2),
            "idle_month_for_each_further_trail": round(
                trail_events * PRICES["cloudtrail_event_after_first_trail"], 2
            ),
        },
        "prices": PRICES,
    }


def real_world(delay):
    world = World(propagation_seconds=None)
    for group in world.elb.groups.values():
        group.delay = delay
    return world


def wait_for_first_sweep(world):
    """Until then nothing looks for departures, and a short one would go unsighted."""
    world.run_until(lambda: world.count("SweepSucceeded"))


def elb_calls(delay, foreign):
    """For the first termination after a deployment, when nothing is cached yet."""
    world = real_world(delay)
    for number in range(foreign):
        world.elb.add(Group(f"theirs-{number}", tags={"elbv2.k8s.aws/cluster": "other"}))
    wait_for_first_sweep(world)
    world.terminate(world.hosts_of("ingress")[0])
    world.settle()
    return round(sum(service.startswith("elb") for _, service, _, _ in world.calls) / 3, 2)


def one_replacement(per_idle_minute):
    """What it adds to idling. The sweep runs, since a departure that it sights takes more steps."""
    world = real_world(delay=300)
    world.image["ready_seconds"] = 90
    wait_for_first_sweep(world)
    before = usage(world)
    world.refresh()
    world.settle(seconds=7200)
    minutes = world.count("SweepSucceeded")
    world.run_until(lambda: world.count("SweepSucceeded") > minutes)
    idling = Counter({name: minutes * count for name, count in per_idle_minute.items()})
    added = usage(world) - before - idling
    return Counter({name: math.ceil(count / 3) for name, count in added.items()})


def one_idle_minute():
    """A sweep, and the looks that it sends because the group has an attached balancer."""
    world = real_world(delay=300)
    wait_for_first_sweep(world)
    before = usage(world)
    world.run_until(lambda: world.count("SweepSucceeded") == 2)
    return usage(world) - before


def usage(world):
    sweeps = world.count("SweepSucceeded")
    messages = sum("reason" in entry for entry in world.logs) + sweeps * len(SCAN_AFTER_SECONDS)
    messages += sum(
        Task.RECOVERY_CHECK in entry["MessageBody"]
        for _, _, operation, parameters in world.calls
        if operation.startswith("SendMessage")
        for entry in parameters.get("Entries", [parameters])
    )
    # Lambda receives and deletes each message.
    used = Counter(steps=sweeps + messages, queue_requests=2 * messages)
    for _, service, operation, parameters in world.calls:
        used["queue_requests"] += service == "sqs"
        used["management_events"] += service not in ("sqs", "dynamodb")
        used["table_requests"] += service == "dynamodb"
        if operation == "PutItem":
            used["table_write_kb"] += math.ceil(len(str(parameters["Item"])) / 1024)
        elif operation == "DeleteItem":  # Only small items, such as markers, are deleted.
            used["table_write_kb"] += 1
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
