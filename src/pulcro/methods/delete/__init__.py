"""Deletion of rows and columns that have too many missing values, or that are named."""
