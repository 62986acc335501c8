"""The `NodeHandover` construct, and a stack that holds nothing else."""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from handover_cdk.construct import NodeHandover

__all__ = ["NodeHandover"]


def __getattr__(name: str) -> object:
    # Loading CDK takes seconds and needs Node.js. A mistake in the settings is told before that.
    if name != "NodeHandover":
        raise AttributeError(name)
    from handover_cdk.construct import NodeHandover

    return NodeHandover
