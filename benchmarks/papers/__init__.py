"""The source papers' studies, one per module, and their shared trial runner."""
