"""Simulated AWS. The models take a clock and do no I/O, so they also run in virtual time."""
