"""Detection and correction of label noise."""
