"""Paired model scores: cross-validation of candidate steps, and held-out evaluation."""
