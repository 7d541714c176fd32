"""Table reading, type inference and writing."""
