"""Repair of scale errors (values that are off by a power of ten) and of extreme values."""

from pulcro.methods.repair.scale_errors.step import ScaleErrorRepair

__all__ = ["ScaleErrorRepair"]
