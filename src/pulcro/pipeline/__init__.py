"""The stages of diagnosis and cleaning, and the engine that runs them in this process."""
