"""`handover rbac`"""

from typing import Annotated

import typer

from handover.rbac import DEFAULT_NAME, manifests


def rbac(
    name: Annotated[str, typer.Option(help="The stack's RbacName output.")] = DEFAULT_NAME,
    surge: Annotated[
        bool, typer.Option("--surge", help="Add what the surge setting needs.")
    ] = False,
) -> None:
    """Print the workers' ClusterRole and its binding. Works offline.

    \b
    Example:
      handover rbac | kubectl apply -f -
    """
    import yaml

    print(yaml.safe_dump_all(manifests(name, surge=surge), sort_keys=False), end="")
