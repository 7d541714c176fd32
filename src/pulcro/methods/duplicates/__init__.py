"""Removal of exact and near-duplicate rows."""
