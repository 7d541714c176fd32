"""Process-level services: thread and worker pools, memory limits and notices."""
