"""The `NodeHandover` construct, and a stack that holds nothing else."""

from typing import TYPE_CHECKING

__all__ = ["NodeHandover"]

if TYPE_CHECKING:
    from handover_cdk.construct import NodeHandover
else:
    # CDK takes seconds to load and needs Node.js, so bad settings are reported before it loads.
    def __getattr__(name: str) -> object:
        if name != "NodeHandover":
            raise AttributeError(name)
        from handover_cdk.construct import NodeHandover

        return NodeHandover
