"""Data profiling and the detection of data quality issues."""
