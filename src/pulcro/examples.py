"""Synthetic example tables.

`python -m pulcro.examples DIRECTORY` writes the messy ones: a gym's members.csv, with new rows for
it in new_members.csv, and dengue.csv, with its knowledge file.
"""

import csv
import math
import random
import sys
from datetime import date, timedelta
from itertools import product
from pathlib import Path

import numpy as np
import polars as pl

FEES = {"Basic": 24, "Standard": 39, "Premium": 64}
BRANCHES = ["Harbour", "Old Town", "Riverside", "University"]
DISTRICTS = {  # the districts are real; all numbers are synthetic
    "Ban Pong": ("Ratchaburi", 170_000),
    "Photharam": ("Ratchaburi", 135_000),
    "Mueang Ratchaburi": ("Ratchaburi", 200_000),
    "Sam Phran": ("Nakhon Pathom", 210_000),
    "Bang Len": ("Nakhon Pathom", 90_000),
    "Cha-am": ("Phetchaburi", 80_000),
}
DENGUE_KNOWLEDGE = """\
[columns]
cases = { role = "target" }
rain = { unit = "mm", minimum = 0, missing = [8888] }
temperature = { unit = "°C", minimum = 10, maximum = 45 }
district.synonyms."Mueang Ratchaburi" = ["M. Ratchaburi"]

[[hierarchy]]
columns = ["district", "province"]
members.province.Ratchaburi = ["Ban Pong", "Photharam", "Mueang Ratchaburi"]

[[rule]]
check = "people == urban + rural"
"""


def plants(rows: int = 200, wrong: int = 0) -> tuple[pl.DataFrame, pl.Series]:
    """Return clean features and labels: a quarter of the plants are "tall", the others "short".

    Only `stem` and `root` are informative. `stem_inches` is redundant with `stem`, and `pot` and
    `soil` are noise. The first `wrong` labels are flipped.

    >>> X, y = plants(wrong=4)
    >>> X.columns, y[:5].to_list()
    (['stem', 'stem_inches', 'root', 'pot', 'soil'], ['short', 'tall', 'tall', 'tall', 'tall'])
    """
    rng, is_tall = np.random.default_rng(0), np.arange(rows) % 4 == 0
    stem = rng.normal(30 + 14 * is_tall, 4).round(1)
    features = {
        "stem": stem,
        "stem_inches": (stem / 2.54).round(1),
        "root": rng.normal(12 + 7 * is_tall, 2).round(1),
        "pot": rng.uniform(1, 5, rows).round(2),
        "soil": rng.choice(["clay", "loam", "sand"], rows),
    }
    labels = np.where(is_tall != (np.arange(rows) < wrong), "tall", "short")
    return pl.DataFrame(features), pl.Series("size", labels)


def _generate_member(index: int, rng: random.Random) -> dict[str, object]:
    plan = rng.choices(list(FEES), [4, 4, 2])[0]
    age, height = round(min(78, max(17, rng.gauss(39, 12)))), round(rng.gauss(172, 9))
    visits, distance = round(rng.gammavariate(3, 2.6), 1), round(rng.gammavariate(3, 1.6), 1)
    risk = 1.2 - 0.45 * visits + 0.3 * distance - 0.04 * (age - 39) + 1.1 * (plan == "Basic")
    has_left = rng.random() < 1 / (1 + math.exp(1 - 1.6 * risk))
    return {
        "member_id": f"M{10_000 + index}",
        "joined": date(2022, 1, 1) + timedelta(rng.randrange(1000)),
        "branch": rng.choice(BRANCHES),
        "plan": plan,
        "age": age,
        "height_cm": height,
        "weight": round(rng.gauss(0.9 * height - 80, 9), 1),
        "monthly_fee": round(FEES[plan] * rng.uniform(0.85, 1.05), 2),
        "visits_per_month": visits,
        "distance_km": distance,
        "country": "Portugal",
        "card_returned": "Y" if has_left else "N",  # target leakage: known only after leaving
        "left": "yes" if has_left else "no",
    }


def _corrupt_row(row: dict[str, object], rng: random.Random) -> dict[str, object]:
    """Return `row` with random data entry errors."""
    plan, branch = str(row["plan"]), str(row["branch"])
    errors = [
        ("age", 0.05, rng.choice(["", "?", "N/A"])),
        ("age", 0.005, f"{row['age']}0"),
        ("weight", 0.3, f"{row['weight']} kg"),
        ("monthly_fee", 0.2, f"€{row['monthly_fee']}"),
        ("visits_per_month", 0.06, -999),
        ("distance_km", 0.015, round(1000 * float(str(row["distance_km"])))),
        ("plan", 0.12, rng.choice([plan.lower(), plan.upper(), f" {plan}", plan[:2] + plan[3:]])),
        ("branch", 0.06, rng.choice(["", branch.lower(), f"{branch} "])),
        ("left", 0.03, str(row["left"]).title()),
        ("left", 0.005, ""),
    ]
    return row | {name: value for name, probability, value in errors if rng.random() < probability}


def _write_csv(path: Path, rows: list[dict[str, object]], columns: list[str]) -> None:
    with path.open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, columns, extrasaction="ignore")
        writer.writeheader()
        writer.writerows(rows)


def _add_review_errors(rows: list[dict[str, object]]) -> None:
    """Add errors that only a person can settle: wrong labels, unparsed cells and odd rows."""
    rng = random.Random(1)
    for row in rows:
        if float(str(row["visits_per_month"])) > 11 and row["left"] and rng.random() < 0.15:
            row |= {"left": "yes", "card_returned": "Y"}  # such frequent visitors hardly ever leave
    for row in rng.sample(rows, 4):
        row["monthly_fee"] = "pending"
    for row in rng.sample(rows, 3):
        row |= {"height_cm": rng.randrange(120, 128), "weight": rng.randrange(135, 150)}


def write_members(folder: Path, *, for_review: bool = False) -> Path:
    """Write a messy table of gym members, whose target is "left", and return its path.

    With `for_review`, it has something in every section of the app's review.
    """
    rng = random.Random(0)
    rows = [_corrupt_row(_generate_member(index, rng), rng) for index in range(1220)]
    if for_review:
        _add_review_errors(rows)
    training_rows, new_rows, columns = rows[:1200], rows[1200:], list(rows[0])
    folder.mkdir(parents=True, exist_ok=True)
    _write_csv(folder / "members.csv", training_rows + rng.sample(training_rows, 15), columns)
    _write_csv(folder / "new_members.csv", new_rows, columns[:-2])
    return folder / "members.csv"


def write_dengue(folder: Path) -> Path:
    """Write monthly dengue cases for six districts and a knowledge file; return the CSV path."""
    rng, rows = random.Random(0), []
    for (district, (province, population)), month in product(DISTRICTS.items(), range(72)):
        seasonality = 1 - math.cos(month * math.pi / 6)
        rain = round(
            rng.gammavariate(8, (4 + 12 * seasonality) * (1 + (province == "Ratchaburi"))), 1
        )
        temperature, urban = (
            round(rng.gauss(28 + seasonality, 0.8), 1),
            round(population * rng.uniform(0.3, 0.4)),
        )
        cases = round(rng.gammavariate(12, population * (rain + 20) / 6e6))
        row: dict[str, object] = {
            "district": district,
            "province": province,
            "rain": rain,
            "temperature": temperature,
            "urban": urban,
            "rural": population - urban,
            "people": population,
        }
        errors = [
            ("province", 0.15, ""),
            ("district", 0.05, district.replace("Mueang", "M.")),
            ("rain", 0.06, 8888),
            ("temperature", 0.02, round(temperature * 1.8 + 32, 1)),
            ("people", 0.03, rng.choice(["", urban])),
        ]
        corrupted_cells = {
            name: value for name, probability, value in errors if rng.random() < probability
        }
        rows.append(row | corrupted_cells | {"cases": cases})
    folder.mkdir(parents=True, exist_ok=True)
    _write_csv(folder / "dengue.csv", rows, list(rows[0]))
    (folder / "dengue.toml").write_text(DENGUE_KNOWLEDGE, "utf-8")
    return folder / "dengue.csv"


if __name__ == "__main__":
    write_members(Path(sys.argv[1]))
    write_dengue(Path(sys.argv[1]))
