"""What runs in Lambda: lifecycle hooks in, load balancer and Kubernetes calls out."""

from handover import _released

__all__: list[str] = []  # all of it is internal: see docs/interface.md

_released.keep_old_paths(__name__)
