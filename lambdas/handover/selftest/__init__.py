"""Proves at deploy time, and for `doctor`, that the workers can do all that they will have to."""
