"""Scaling, encoding and feature construction."""
