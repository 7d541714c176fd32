"""Leaks and entities to plant in a real table, for `leaks.py`."""

from datetime import date, timedelta

import numpy as np
import polars as pl


class Planter:
    """Each `plant_` method returns the table and the planted column, or None if it cannot."""

    def __init__(self, cells, target, task, max_rows, seed):
        self.rng, self.target = np.random.default_rng(seed), target
        self.cells = cells[self.rng.permutation(len(cells))[:max_rows]]
        self.row_count, labels = len(self.cells), self.cells[target]
        if task == "regression":
            self.scores = labels.cast(float).rank().to_numpy()
            self.is_positive = self.scores > 0.75 * self.row_count
        else:
            counts = labels.value_counts(name="row count").sort(
                "row count", target, descending=True
            )
            self.is_positive = (labels == counts[target][1]).to_numpy()
            self.scores = labels.rank("dense").to_numpy()
        self.is_regression = task == "regression"
        numbers = {
            cells.name: cells.str.strip_chars().cast(float, strict=False) for cells in self.cells
        }
        del numbers[target]
        self.numbers = {name: values for name, values in numbers.items() if values.n_unique() > 30}

    def draw_mask(self, fraction):
        return self.rng.random(self.row_count) < fraction

    def with_column(self, name, values):
        return self.cells.with_columns(pl.Series(name, values).cast(pl.String)), name

    def replace_cells(self, mask, format_number):
        """Rewrite the cells in `mask` of the first numeric column."""
        if not self.numbers or mask.sum() < 25:
            return None
        name, numbers = next(iter(self.numbers.items()))
        rows = zip(self.cells[name], numbers, mask, strict=True)
        return self.with_column(
            name,
            [
                format_number(number) if is_replaced and number is not None else cell
                for cell, number, is_replaced in rows
            ],
        )

    def plant_category(self):
        mask = self.is_positive & self.draw_mask(0.3)
        values = np.where(mask, "closed", self.rng.choice(["web", "shop", "post"], self.row_count))
        return self.with_column("channel", values) if mask.sum() >= 25 else None

    def plant_value(self, text, is_positive=True):
        if not is_positive and self.cells[self.target].n_unique() > 2:
            return None  # the other rows are of several classes
        mask = (self.is_positive == is_positive) & self.draw_mask(0.3)
        return self.replace_cells(mask, lambda _: text)

    def plant_optional_note(self):
        mask = self.is_positive & self.draw_mask(0.4)
        notes = [
            f"Called back about case {row} today" if mask[row] else None for row in range(len(mask))
        ]
        return self.with_column("note", notes) if mask.sum() >= 25 else None

    def plant_format(self, format_number, fraction=1.0):
        return self.replace_cells(self.is_positive & self.draw_mask(fraction), format_number)

    def plant_precision(self):
        values = self.rng.normal(50, 10, self.row_count)
        texts = [
            f"{v:.{1 if flag else 3}f}" for v, flag in zip(values, self.is_positive, strict=True)
        ]
        return self.with_column("level", texts) if self.is_positive.sum() >= 25 else None

    def plant_date_format(self):
        days = [
            date(2020, 1, 1) + timedelta(int(day))
            for day in self.rng.integers(0, 900, self.row_count)
        ]
        texts = [
            f"{day:%d/%m/%Y}" if flag else f"{day}"
            for day, flag in zip(days, self.is_positive, strict=True)
        ]
        return self.with_column("seen", texts) if self.is_positive.sum() >= 25 else None

    def plant_noisy_number(self, noise):
        """Plant the target plus `noise` standard deviations; a class is one unit from the next."""
        scale = self.scores.std() if self.is_regression else 0.8
        values = self.scores + self.rng.normal(0, noise * scale, self.row_count)
        return self.with_column("follow_up", values.round(3))

    def plant_noisy_category(self):
        codes = self.scores * 8 // (self.row_count + 1) if self.is_regression else self.scores
        codes = np.where(self.draw_mask(0.12), self.rng.permutation(codes), codes)
        suffixes = self.rng.choice(list("xyz"), self.row_count)
        return self.with_column(
            "stage", [f"s{int(c)}{s}" for c, s in zip(codes, suffixes, strict=True)]
        )

    def plant_order(self, noise):
        scores = self.scores if self.is_regression else self.is_positive
        keys = scores + self.rng.normal(0, noise * scores.std(), self.row_count)
        return self.cells[np.argsort(keys, kind="stable")], None

    def plant_latest_period(self, has_dates):
        """Move positive rows to the last 15%, until their share there is 35 points higher."""
        latest_count = int(0.15 * self.row_count)
        positive_count = int(latest_count * (self.is_positive.mean() + 0.35))
        if self.is_positive.sum() < 1.2 * positive_count:
            return None
        latest_rows = np.r_[
            np.flatnonzero(self.is_positive)[:positive_count],
            np.flatnonzero(~self.is_positive)[: latest_count - positive_count],
        ]
        keys = np.isin(np.arange(self.row_count), latest_rows) + self.rng.random(self.row_count)
        if not has_dates:
            return self.cells[np.argsort(keys)], None
        days = keys.argsort().argsort() * 400 // self.row_count
        return self.with_column("created", [date(2020, 1, 1) + timedelta(int(d)) for d in days])

    def plant_relabeled_period(self):
        """Give 40% of the last fifth of the rows the target of a positive row."""
        rows = np.flatnonzero(
            self.draw_mask(0.4) & (np.arange(self.row_count) > 0.8 * self.row_count)
        )
        sources = np.arange(self.row_count)
        sources[rows] = self.rng.choice(np.flatnonzero(self.is_positive), len(rows))
        return self.cells.with_columns(self.cells[self.target][sources]), None

    def plant_entities(self, format_key):
        """Repeat rows four times, with noise in the numbers, under the key from `format_key`."""
        if len(self.numbers) < 3:
            return None
        entities, visits = np.divmod(self.rng.permutation(min(self.row_count, 300) * 4), 4)
        noisy_columns = [
            (values[entities] + self.rng.normal(0, 0.1 * values.std(), len(entities)))
            .round(5)
            .cast(pl.String)
            for values in self.numbers.values()
        ]
        keys = pl.DataFrame(
            [
                format_key(entity, visit, row)
                for row, (entity, visit) in enumerate(zip(entities, visits, strict=True))
            ]
        )
        return keys.hstack(self.cells[entities].with_columns(noisy_columns)), keys.columns[0]


# By label: the check that should find the variant, and the function that plants it.
VARIANTS = {
    "a category in 30% of a class": ("value", Planter.plant_category),
    "0 in 30% of a class": ("value", lambda planter: planter.plant_value("0")),
    "missing in 30% of a class": ("value", lambda planter: planter.plant_value(None)),
    "missing in 30% of the majority class": (
        "value",
        lambda planter: planter.plant_value(None, False),
    ),
    "a note in 40% of a class": ("value", Planter.plant_optional_note),
    "trailing zeros": ("format", lambda planter: planter.plant_format("{:.9f}".format)),
    "exponents in half of a class": (
        "format",
        lambda planter: planter.plant_format("{:e}".format, 0.5),
    ),
    "1 decimal against 3": ("format", Planter.plant_precision),
    "another date format": ("format", Planter.plant_date_format),
    "the target with noise of 0.3": ("dominant", lambda planter: planter.plant_noisy_number(0.3)),
    "the target with noise of 0.45": ("dominant", lambda planter: planter.plant_noisy_number(0.45)),
    "a category, 12% of it random": ("dominant", Planter.plant_noisy_category),
    "sorted by the target": ("shift", lambda planter: planter.plant_order(0)),
    "a gradual trend": ("shift", lambda planter: planter.plant_order(1.5)),
    "other labels in the last rows": ("shift", Planter.plant_relabeled_period),
    "the last rows": ("shift", lambda planter: planter.plant_latest_period(False)),
    "the latest dates, in shuffled rows": (
        "shift",
        lambda planter: planter.plant_latest_period(True),
    ),
    "two columns": (
        "entity",
        lambda planter: planter.plant_entities(
            lambda entity, *_: {"ward": "ABCDEFGHIJKLMNO"[entity % 15], "bed": int(entity // 15)}
        ),
    ),
    "three columns": (
        "entity",
        lambda planter: planter.plant_entities(
            lambda entity, *_: {
                "farm": "ABCDEF"[entity % 6],
                "pen": int(entity // 6 % 5),
                "tag": int(entity // 30),
            }
        ),
    ),
    "inside a file name": (
        "entity",
        lambda planter: planter.plant_entities(
            lambda entity, _, row: {"image": f"img/{row:05}_k{entity * 37 % 1009}.png"}
        ),
    ),
}
