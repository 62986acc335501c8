"""The `handover` command. Its Python names are internal: see docs/interface.md."""

from handover import _released

__all__: list[str] = []

_released.keep_old_paths(__name__)
