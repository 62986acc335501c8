"""`handover policy`"""

import re
from typing import Annotated

import typer

from handover_cli.options import DEFAULT_STACK, Cluster, Profile, Region, Role, Stack

ROLE_ARN = r"arn:[\w-]+:iam::\d{12}:role/\S+"


def _role_arns(given: list[str]) -> list[str]:
    arns = [arn for text in given for arn in re.split(r"[,\s]+(?=arn:)", text.strip())]
    for arn in (arn for arn in arns if not re.fullmatch(ROLE_ARN, arn)):
        raise typer.BadParameter(f"{arn!r} is not a role's ARN, such as arn:aws:iam::…:role/nodes.")
    return arns


def policy(
    node_role: Annotated[
        list[str],
        typer.Option(
            metavar="ARN",
            callback=_role_arns,
            help="The IAM role in the nodes' instance profile, which a refresh passes. Repeatable.",
        ),
    ],
    role: Annotated[Role, typer.Option(help="Whose permissions to print.")] = Role.OPERATOR,
    cluster: Cluster = None,
    stack: Stack = DEFAULT_STACK,
    profile: Profile = None,
    region: Region = None,
) -> None:
    """Print the IAM policy that these commands need.

    A CI job can run doctor, refresh, report and status. An operator can run every command
    but replay --local. Both may launch only the templates that the groups have now, and
    those tagged node-handover/cluster with the cluster's name.

    \b
    Example:
      handover policy --role ci --node-role arn:aws:iam::123456789012:role/nodes
    """
    from handover_cli import access, output, templates
    from handover_cli.connection import Connection

    connection = Connection(stack, profile, region, cluster)
    found, groups = connection.found, connection.autoscaling.named(connection.groups())
    used = (s for group in groups for s in templates.specifications(templates.of(group)))
    ids = sorted({specification["LaunchTemplateId"] for specification in used})
    output.print_json(access.iam_policy(role, found.deployment, found.stack, node_role, ids))
