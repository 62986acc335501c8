"""Finds the instance that an operator means by a node's name."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from handover.aws.api import listing
from handover.errors import HandoverError, Unavailable
from handover.model.notice import INSTANCE_ID
from handover.model.objects import Node
from handover.outside import Outside
from handover_cli import failures

NODE_NAME = r"[a-z0-9][a-z0-9.-]{0,252}"


def checked_name(given: str) -> str:
    """Accepts a name as pasted from `kubectl get nodes`, with or without `-o name`."""
    name = given.strip().removeprefix("node/")
    if not re.fullmatch(NODE_NAME, name):
        raise HandoverError(f"{given!r} is not an instance id, nor a node's name.")
    return name


def find(services: Outside, name: str) -> str:
    """Asks EC2, the cluster and the table in turn, since in an emergency some may be down."""
    first_error: Unavailable | None = None
    sources: tuple[Callable[[Outside, str], str | None], ...] = (_in_ec2, _in_cluster, _in_table)
    for source in sources:
        try:
            if instance_id := source(services, name):
                return instance_id
        except Unavailable as error:
            first_error = first_error or error
    if first_error:
        raise HandoverError(
            f"{failures.explain(first_error)} So give node {name} by its instance id."
        )
    raise HandoverError(f"The cluster has no node named {name}, and Handover has no record of one.")


def _in_ec2(services: Outside, name: str) -> str | None:
    if not name.startswith(("ip-", "i-")):
        return None
    reservations: Iterator[dict[str, Any]] = listing(
        services.aws, "ec2", "DescribeInstances", "Reservations",
        Filters=[{"Name": "private-dns-name", "Values": [name]}],
    )  # fmt: skip
    ids = [
        instance["InstanceId"]
        for reservation in reservations
        for instance in reservation["Instances"]
    ]
    # Another VPC can have the same address.
    members = filter(None, map(services.autoscaling.member, ids))
    return next((m.instance_id for m in members if services.groups.is_ours(m.group)), None)


def _in_cluster(services: Outside, name: str) -> str | None:
    node = services.cluster.get(Node, "nodes", name)
    if node and not re.fullmatch(INSTANCE_ID, node.instance_id):
        raise HandoverError(f"Node {name} is not an EC2 instance, by its providerID.")
    return node.instance_id if node else None


def _in_table(services: Outside, name: str) -> str | None:
    underway = (
        action.instance_id for action in services.state.open_actions() if action.node == name
    )
    return next(underway, None) or services.state.departures.of(name).get()
