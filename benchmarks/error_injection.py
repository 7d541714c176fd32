"""Inject errors into a clean table, and record their positions.

`inject_errors` corrupts training and held-out rows alike; `inject_target_noise` is for training
rows. Tables are frames of text, as returned by `polars.read_csv(path, infer_schema=False)`.
"""

import csv
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from functools import partial
from pathlib import Path
from string import ascii_lowercase

import numpy as np
import polars as pl

MISSING_MARKERS = ["?", "NA", "N/A", "NaN", ""]
ERROR_SCHEMA = {"row": pl.Int64, "column": pl.String, "kind": pl.String, "original": pl.String}


@dataclass(frozen=True)
class ErrorFormats:
    """The formats of each kind of error. A column draws one sentinel, power and number style."""

    sentinels: tuple[str, ...] = ("-999",)
    powers: tuple[int, ...] = (3,)
    numbers: tuple[str, ...] = ("{:,} kg",)
    markers: tuple[str, ...] = ()
    dates: tuple[str, ...] = ()


DEFAULT_FORMATS = ErrorFormats()
VARIED_FORMATS = ErrorFormats(
    sentinels=("-999", "-9999", "-99", "9999", "99999", "999999", "-999.0", "-99999", "-999.9"),
    powers=(3, 3, 2, 4, 6, -3),
    numbers=(
        "{:,} kg",
        "{}kg",
        "${:,}",
        "{:,} USD",
        "€ {}",
        "{}%",
        "{:_} units",
        "{} mg/dL",
        "{:,} cm",
        "{} °C",
        "{} widgets",
    ),
    markers=("?", "N/A", "n/a", "null", "-", "#N/A", "missing", "NA", " "),
    dates=("%d %b %Y", "%B %d, %Y", "%Y/%m/%d", "%d-%b-%Y", "%a, %d %B %Y", "%Y.%m.%d"),
)


@dataclass(frozen=True)
class CleanTable:
    """A public table without its target-leaking and identifier columns."""

    name: str
    cells: pl.DataFrame
    target: str
    task: str


def load_clean_tables(directory: Path) -> list[CleanTable]:
    """Load the tables listed in the manifest of `directory`, in name order."""
    with (directory / "manifest.csv").open(encoding="utf-8") as file:
        entries = sorted(csv.DictReader(file), key=lambda entry: entry["name"])
    tables = []
    for entry in entries:
        cells = pl.read_csv(directory / entry["file"], infer_schema=False)
        excluded_names = f"{entry['leaky_columns']};{entry['id_columns']}".split(";")
        selected = cells[[name for name in cells.columns if name not in excluded_names]]
        tables.append(CleanTable(entry["name"], selected, entry["target"], entry["task"]))
    return tables


def parse_numbers(cells: pl.Series) -> pl.Series:
    return cells.str.strip_chars().cast(pl.Float64, strict=False).fill_nan(None)


def inject_errors(
    cells: pl.DataFrame,
    target: str,
    seed: int,
    formats: ErrorFormats = DEFAULT_FORMATS,
    missing_fraction: float = 0.05,
) -> tuple[pl.DataFrame, pl.DataFrame]:
    """Return the table with errors in its features, and an `ERROR_SCHEMA` row per corrupted cell.

    Half of the continuous columns (numbers with over 20 distinct values) get a sentinel in 4% of
    their cells, and the others a scale error in 1%; one gets units and separators in 30%.
    Categorical columns get variants in 12%, and every feature gets missing values.
    """
    rng = np.random.default_rng(seed)
    features = {name: _classify_column(cells[name]) for name in cells.columns if name != target}
    continuous_names = [
        str(name) for name in rng.permutation([n for n in features if features[n] == "m"])
    ]
    corrupted, errors = cells.to_dict(), []
    for name, kind in features.items():
        text = cells[name].to_list()
        is_observed = (
            ~cells[name].str.strip_chars().is_in(MISSING_MARKERS).fill_null(True).to_numpy()
        )
        injectors = [("missing", missing_fraction, lambda _: None)]
        if name in continuous_names:
            injectors += _make_number_injectors(continuous_names.index(name), formats, rng)
        elif kind == "c":
            injectors += [
                (label, 0.04, partial(variant, rng=rng)) for label, variant in VARIANTS.items()
            ]
        elif kind == "d" and formats.dates:
            injectors += [("date", 0.2, lambda c: _reformat_date(c, rng.choice(formats.dates)))]
        if formats.markers and kind:
            injectors += [("marker", 0.01, lambda _: str(rng.choice(formats.markers)))]
        draw, start = rng.random(len(text)), 0.0
        for error_kind, fraction, corrupt in injectors:
            for row in np.flatnonzero(
                is_observed & (draw >= start) & (draw < start + fraction)
            ).tolist():
                if (cell := corrupt(text[row])) != text[row]:
                    errors.append((row, name, error_kind, text[row]))
                    text[row] = cell
            start += fraction
        corrupted[name] = pl.Series(name, text, pl.String)
    return pl.DataFrame(corrupted), pl.DataFrame(errors, ERROR_SCHEMA, orient="row")


def inject_target_noise(labels: pl.Series, task: str, seed: int) -> pl.Series:
    """Return `labels` with 15% label noise, or with 2% of numeric targets multiplied by ten."""
    rng = np.random.default_rng(seed)
    text, classes = labels.to_list(), labels.drop_nulls().unique().sort().to_list()
    fraction = 0.15 if task == "classification" else 0.02
    for row in np.flatnonzero(rng.random(len(text)) < fraction).tolist():
        if text[row] is not None and text[row].strip() not in MISSING_MARKERS:
            if task == "classification":
                text[row] = str(rng.choice([label for label in classes if label != text[row]]))
            else:
                text[row] = _shift_decimal_point(text[row], 1)
    return pl.Series(labels.name, text, pl.String)


def _classify_column(cells: pl.Series) -> str | None:
    """Return "m" for continuous, "n" for other numbers, "c" for categories, "d" for ISO dates."""
    cells = cells.filter(~cells.str.strip_chars().is_in(MISSING_MARKERS)).drop_nulls()
    if cells.is_empty():
        return None
    if not parse_numbers(cells).has_nulls():
        is_code = cells.str.contains(r"^0\d+$").any()
        return None if is_code else "m" if cells.n_unique() > 20 else "n"
    if cells.str.contains(r"^\d{4}-\d\d-\d\d").all():
        return "d"
    has_letters = cells.str.contains("[A-Za-z]").all()
    return "c" if has_letters and cells.n_unique() <= min(100, len(cells) / 4) else None


def _make_number_injectors(index: int, formats: ErrorFormats, rng: np.random.Generator) -> list:
    sentinel, power = str(rng.choice(formats.sentinels)), int(rng.choice(formats.powers))
    style = str(rng.choice(formats.numbers))
    injectors = [
        ("scale error", 0.01, lambda cell: _shift_decimal_point(cell, power))
        if index % 2
        else ("sentinel", 0.04, lambda _: sentinel)
    ]
    if index == 0:
        injectors.append(("unit", 0.3, lambda cell: _format_number(cell, style)))
    return injectors


def _shift_decimal_point(cell: str, power: int) -> str:
    value = Decimal(repr(float(cell))).scaleb(power).normalize()
    return f"{value:f}" if value else cell


def _format_number(cell: str, style: str) -> str:
    """Format `cell` by `style`: `{:,}` groups thousands with commas, and `{:_}` with spaces."""
    value = Decimal(repr(float(cell))).normalize()
    digits = f"{value:,f}".replace(",", " " if "_" in style else "," if "," in style else "")
    return style.replace(":,", "").replace(":_", "").format(digits)


def _reformat_date(cell: str, date_format: str) -> str:
    return datetime.fromisoformat(cell).strftime(date_format) + cell[10:]


def change_case(cell: str, rng: np.random.Generator) -> str:
    variants = [
        variant for variant in (cell.upper(), cell.lower(), cell.title()) if variant != cell
    ]
    return str(rng.choice(variants))


def add_whitespace(cell: str, rng: np.random.Generator) -> str:
    return str(rng.choice([f" {cell}", f"{cell} ", f"  {cell} ", f"{cell}\u00a0"]))


def add_typo(cell: str, rng: np.random.Generator) -> str:
    """Delete, double, replace or transpose a letter, if `cell` has at least four letters."""
    letters = [position for position, letter in enumerate(cell) if letter.isalpha()]
    if len(letters) < 4:
        return cell
    position = int(rng.choice(letters))
    before, letter, after = cell[:position], cell[position], cell[position + 1 :]
    edits = [after, letter * 2 + after, rng.choice(list(ascii_lowercase)) + after]
    if position + 1 in letters:
        edits.append(after[0] + letter + after[1:])
    return before + str(rng.choice(edits))


VARIANTS = {"case": change_case, "space": add_whitespace, "typo": add_typo}
