"""The profile of the training rows, and the checks that compare new rows with it."""
