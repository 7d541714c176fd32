"""Discretization (binning) of numeric columns."""
