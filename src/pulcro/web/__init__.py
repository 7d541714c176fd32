"""The web app: pages and forms over the interactive cleaner. It holds no cleaning logic."""
