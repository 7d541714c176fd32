"""Algorithms that several method families share."""
