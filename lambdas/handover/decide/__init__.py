"""The rules. Pure functions of facts, settings and the time: no I/O, no clock, no SDK."""
