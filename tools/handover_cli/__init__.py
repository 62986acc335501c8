"""The `handover` command. Its Python names are internal: see docs/interface.md."""
