"""The table, its columns, the step contracts, the registry, findings, splits and cost models."""
