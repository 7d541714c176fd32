import numpy as np
import polars as pl
import pytest
from samples import run_plan

REPAIR_STEPS = ["repair.markers", "repair.numbers", "repair.variants"]
COUNTRIES = {"Graz": "Austria", "Linz": "Austria", "Cork": "Ireland", "Oslo": "Norway"}


def _make_cars(row_count, seed):
    """Return independent rows with a heavy tail, a sparse column, a sum and a dependency."""
    rng = np.random.default_rng(seed)
    net, tax = rng.integers(5_000, 30_000, row_count), rng.integers(100, 4_000, row_count)
    power, towns = rng.normal(120, 18, row_count).round(1), rng.choice(list(COUNTRIES), row_count)
    return pl.DataFrame(
        {
            "note": rng.normal(size=row_count).round(4),
            "year": rng.integers(2005, 2020, row_count),
            "power": power,
            "mileage": rng.lognormal(10, 1.5, row_count).round(1),
            "claims": (rng.random(row_count) < 0.08) * rng.uniform(200, 900, row_count).round(2),
            "net": net,
            "tax": tax,
            "gross": net + tax,
            "fuel": rng.choice(["Petrol", "Diesel", "Hybrid"], row_count, p=[0.55, 0.35, 0.1]),
            "town": towns,
            "country": [COUNTRIES[town] for town in towns],
            "plate": [f"W-{number}" for number in rng.integers(10**6, size=row_count)],
            "sold": np.where(power + rng.normal(0, 10, row_count) > 128, "yes", "no"),
        }
    )


@pytest.fixture(scope="session")
def make_cars():
    return _make_cars


@pytest.fixture(scope="session")
def recipe():
    plan = [*REPAIR_STEPS, {"method": "delete.columns", "columns": ["note"]}, "impute.median"]
    knowledge = {"columns": {"power": {"maximum": 400}}}
    return run_plan(
        _make_cars(800, 0),
        *plan[:-1],
        "repair.constraints",
        plan[-1],
        target="sold",
        knowledge=knowledge,
        keep=["plate"],
        types={"plate": "category"},
    ).recipe


@pytest.fixture
def batch():
    return _make_cars(200, 1)
