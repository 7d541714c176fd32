"""Exact and approximate nearest-neighbor search on numeric and categorical columns."""
