"""The summary model and its renderings, for the terminal and as an HTML page."""
