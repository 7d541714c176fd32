"""Repairs of misspelled, malformed and inconsistent cells."""
