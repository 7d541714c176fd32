import numpy as np
import polars as pl
import pytest

from pulcro.algorithms.concentration import BIN_COUNT, ConcentrationTest
from pulcro.core.table import Table


@pytest.mark.parametrize("row_count", [40, 203])
def test_groupings_agree_with_polars_ranks(row_count):
    rng = np.random.default_rng(0)
    values = pl.Series(rng.integers(15, size=row_count) / 2).scatter([3, 7], None)
    table = Table(np.arange(row_count), row_count, {}, {}).with_values({"x": values})
    _, (_, value_codes), (_, bins) = ConcentrationTest(table)._groupings
    expected_bins = (values.rank("min") - 1) * BIN_COUNT // values.count() + 1
    assert value_codes.tolist() == values.rank("dense").fill_null(0).to_list()
    assert bins.tolist() == expected_bins.fill_null(0).to_list()
