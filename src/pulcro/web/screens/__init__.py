"""The views and actions of each screen."""
