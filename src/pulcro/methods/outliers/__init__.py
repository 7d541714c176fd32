"""Outlier detection and clipping."""
