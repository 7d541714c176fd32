"""The probabilistic model of cell errors behind `repair.cells`."""
