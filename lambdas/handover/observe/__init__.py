"""Fetches the facts that the rules need. Nothing here writes to AWS or to the cluster."""

from handover.observe import cut_off, departure, launch, recovery, refresh

__all__ = ["cut_off", "departure", "launch", "recovery", "refresh"]
