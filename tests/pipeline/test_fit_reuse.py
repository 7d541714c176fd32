"""The repairs of the analysis are fitted again only if the training rows differ from all rows."""

import numpy as np
import polars as pl
import pytest

import pulcro
from pulcro.methods.repair.cells import CellRepair


@pytest.mark.parametrize(("holdout", "expected_row_counts"), [(0, [60]), (0.5, [60, 30])])
def test_cell_model_is_refitted_only_on_other_rows(monkeypatch, holdout, expected_row_counts):
    row_counts, fit_model = [], CellRepair.fit

    def record_fit(step, train):
        row_counts.append(len(train))
        return fit_model(step, train)

    monkeypatch.setattr(CellRepair, "fit", record_fit)
    numbers = np.random.default_rng(0).normal(size=60).round(3)
    frame = pl.DataFrame({"x": numbers, "y": ["yes", "no"] * 30})
    pulcro.clean(frame, "y", holdout=holdout, mode="rules")
    assert row_counts == expected_row_counts
