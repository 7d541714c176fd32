"""Data for the report's charts. Its size is independent of the row count."""
