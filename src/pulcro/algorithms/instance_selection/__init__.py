"""Neighbor-based instance selection, shared by the `balance` and `instances` families."""
