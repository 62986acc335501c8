"""`handover rbac`"""

from typing import Annotated, Literal

import typer

from handover.rbac import DEFAULT_NAME, manifests
from handover_cli.options import Role


def rbac(
    name: Annotated[
        str, typer.Option(metavar="RBAC_NAME", help="The stack's RbacName output.")
    ] = DEFAULT_NAME,
    surge: Annotated[
        bool, typer.Option("--surge/--no-surge", help="Include what the surge setting needs.")
    ] = True,
    role: Annotated[
        Literal["lambdas", "operator", "ci"], typer.Option(help="Whose permissions to print.")
    ] = "lambdas",
) -> None:
    """Print a ClusterRole and its binding, and the Lambdas' admission policy. Works offline.

    \b
    Examples:
      handover rbac | kubectl apply -f -
      handover rbac --role ci | kubectl apply -f -
    """
    import yaml

    if role == "lambdas":
        from handover_cdk import admission

        objects = admission.manifests(name) + manifests(name, surge=surge)
    else:
        from handover_cli import access

        objects = access.cluster_role(Role(role), name)
    print(yaml.safe_dump_all(objects, sort_keys=False), end="")
