"""Instance selection: reduces the training set while preserving accuracy."""
