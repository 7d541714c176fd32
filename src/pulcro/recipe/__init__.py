"""The step runner, the change log, and the plan and recipe file formats."""
