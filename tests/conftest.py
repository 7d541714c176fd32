import gc
import os
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")

# The test workers already use every core, and the libraries' threads would only contend for them.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.update(POLARS_MAX_THREADS="1", OPENBLAS_NUM_THREADS="1", OMP_WAIT_POLICY="passive")


def pytest_collection_finish():
    """Collect garbage rarely, because each full collection scans all imported libraries."""
    gc.set_threshold(100_000)


@pytest.fixture(scope="session")
def shared_directory():
    """Return the directory of public tables and oracle outputs, which are not in the repository."""
    directory = Path(os.environ.get("PULCRO_DATA", Path(__file__).parents[2] / "shared"))
    if not directory.is_dir():
        abort_test = pytest.fail if os.environ.get("CI") else pytest.skip
        abort_test("The public tables are absent: set PULCRO_DATA to their directory.")
    return directory


@pytest.fixture
def disable_scoring(monkeypatch):
    """Skip the test score, which takes much of a small run, where no assertion concerns it."""
    monkeypatch.setattr("pulcro.pipeline.stages.score_holdout", lambda *arguments: None)
