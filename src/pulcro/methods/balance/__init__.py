"""Resampling for class imbalance."""
