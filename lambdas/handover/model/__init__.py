"""Frozen values that the adapters produce and the decisions read."""
