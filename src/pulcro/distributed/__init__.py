"""The Dask engine, for tables that do not fit in one machine's memory.

Dask only runs tasks. The pipeline selects and scores the steps on a sample, and this package
applies them to every partition.
"""
