"""Corrupt a clean table as the error generators of the data cleaning literature do.

The kinds follow BART (typos, rule violations), REIN and Jenga (implicit missing values, Gaussian
noise, swapped columns, scaling) and Matelda (numeric outliers). Each table draws its own kinds,
rate and columns. Tables are frames of text.
"""

from string import ascii_lowercase, digits

import numpy as np
import polars as pl
from cell_comparison import is_marker, parse_numbers

KEYBOARD_ROWS = ("1234567890", "qwertyuiop", "asdfghjkl", "zxcvbnm")
MIN_RATE, MAX_RATE = 0.005, 0.25  # of the cells of a corrupted column, for one kind


def draw_adjacent_key(char, rng):
    for index, keys in enumerate(KEYBOARD_ROWS):
        if (position := keys.find(char.lower())) >= 0:
            rows = KEYBOARD_ROWS[max(index - 1, 0) : index + 2]
            nearby = "".join(row[max(position - 1, 0) : position + 2] for row in rows)
            key = str(rng.choice(list(nearby.replace(char.lower(), ""))))
            return key.upper() if char.isupper() else key
    return char


class ColumnCorrupter:
    """Each `add_*` method returns the corrupted form of one cell of the column."""

    def __init__(self, cells, foreign_cells, rng):
        self.rng, self.values = rng, cells.drop_nulls().to_list()
        self.foreign_values = foreign_cells.drop_nulls().to_list()
        self.distinct = sorted(set(self.values))
        self.numbers = parse_numbers(cells).drop_nulls()
        self.is_numeric = len(self.numbers) > 0.9 * len(self.values)
        self.deviation = (self.numbers.std() if len(self.numbers) > 1 else 0) or 1.0
        self.suffix = self.draw_item(["*", "_", " NY", " (old)", ".", "??", "-1", "x", "###", "~~"])
        self.marker = self.draw_item(["N/A", "?", "unknown", "99999", "0", "-1", "none"])
        self.is_uniform = rng.random() < 0.5
        # BART copies the values of the first rows that it finds.
        self.donors = self.draw_item([self.distinct, self.values, self.values[:30]])

    def draw_item(self, items):
        return items[self.rng.integers(len(items))]

    def add_keyboard_typo(self, cell):
        index = self.rng.integers(len(cell))
        key = draw_adjacent_key(cell[index], self.rng)
        return cell[:index] + self.draw_item([key, key + cell[index]]) + cell[index + 1 :]

    def add_random_typo(self, cell):
        index = self.rng.integers(len(cell))
        char, after = cell[index], cell[index + 1 :]
        other = self.draw_item(ascii_lowercase + digits * char.isdigit())
        edits = [after, after[:1] + char + after[1:], other + char + after, other + after]
        return cell[:index] + self.draw_item([*edits, char * 2 + after]) or cell

    def add_length_typo(self, cell):
        index = self.rng.integers(len(cell))
        char, after = cell[index], cell[index + 1 :]
        edits = [
            after,
            after[:1] + char + after[1:],
            self.draw_item(ascii_lowercase) + char + after,
        ]
        return cell[:index] + self.draw_item(edits) or cell

    def add_masked_letter(self, cell):
        return cell.replace(self.draw_item(cell), "x")

    def add_suffix(self, cell):
        return cell + self.suffix

    def add_truncation(self, cell):
        return cell[: max(self.rng.integers(len(cell) // 2, len(cell)), 1)]

    def add_other_value(self, _):
        return self.draw_item(self.donors)

    def add_foreign_value(self, _):
        return self.draw_item(self.foreign_values)

    def add_reversal(self, cell):
        return cell[::-1]

    def add_implicit_missing(self, _):
        return self.marker

    def add_gaussian_noise(self, cell):
        return shift_number(cell, self.rng.normal(0, self.deviation))

    def add_outlier(self, cell):
        if self.is_uniform:
            return shift_number(cell, self.rng.integers(1, 100))
        sign = self.draw_item([-1, 1, 1])
        return shift_number(cell, sign * self.rng.uniform(3, 10) * self.deviation)

    def add_scale_error(self, cell):
        return shift_number(cell, parse_number(cell) * self.draw_item([9, 99, 999]))


def parse_number(cell):
    try:
        return np.nan_to_num(float(cell), posinf=0, neginf=0)
    except ValueError:
        return 0.0


def shift_number(cell, offset):
    return f"{parse_number(cell) + offset:.{len(cell.partition('.')[2])}f}"


# By kind: the probability that a table has it, and whether it suits text and numbers.
KINDS = {
    "keyboard_typo": (0.35, True, True),
    "random_typo": (0.75, True, True),
    "masked_letter": (0.08, True, True),
    "suffix": (0.12, True, False),
    "truncation": (0.08, True, False),
    "other_value": (0.25, True, True),
    "implicit_missing": (0.15, True, True),
    "gaussian_noise": (0.15, False, True),
    "outlier": (0.45, False, True),
    "scale_error": (0.1, False, True),
}
UNUSUAL_KINDS = {
    "random_typo": (0.8, True, False),
    "foreign_value": (0.7, True, False),
    "reversal": (0.4, True, False),
    "implicit_missing": (0.5, True, True),
}
DENSE_KINDS = {
    "length_typo": (1, True, True),
    "suffix": (0.3, True, False),
    "outlier": (0.8, False, True),
}
SPARSE_KINDS = {"random_typo": (0.4, True, False), "suffix": (0.7, True, True)}
RULE_VIOLATION_PROBABILITY, COLUMN_SWAP_PROBABILITY, BURST_PROBABILITY = 0.6, 0.1, 0.2


def find_dependent_columns(cells):
    """Return the columns on either side of an exact, non-trivial functional dependency."""
    sizes = {name: cells[name].n_unique() for name in cells.columns}
    names = [name for name, size in sizes.items() if 1 < size < 0.9 * len(cells)]
    dependent_names = (
        name
        for key in names
        for other in names
        if key != other and cells[[key, other]].n_unique() == sizes[key]
        for name in (key, other)
    )
    return list(dict.fromkeys(dependent_names))


def corrupt_table(cells, rng, kind_settings=KINDS, rate_range=(MIN_RATE, MAX_RATE)):
    """Return the corrupted table, and a frame of its shape with each cell's kind of error."""
    columns = {name: cells[name].to_list() for name in cells.columns}
    kinds = {name: [None] * len(cells) for name in cells.columns}
    is_present = {name: ~is_marker(cells[name]).to_numpy() for name in cells.columns}
    names = [name for name in cells.columns if is_present[name].any()]
    corrupters = {
        name: ColumnCorrupter(cells[name], cells[names[index - 1]], rng)
        for index, name in enumerate(names)
    }
    table_rate = np.exp(rng.uniform(*np.log(rate_range)))
    column_share = rng.uniform(0.3, 1)

    def draw_rows(name):
        rate = min(table_rate * rng.uniform(0.4, 1.6), MAX_RATE)
        rates = np.full(len(cells), rate)
        if rng.random() < BURST_PROBABILITY:
            start = rng.integers(len(cells))
            rates[start : start + int(rate * len(cells))] = rng.uniform(0.4, 0.9)
        rows = np.flatnonzero(is_present[name] & (rng.random(len(cells)) < rates))
        is_present[name][rows] = False  # a cell gets one error
        return rows.tolist()

    def corrupt_column(name, kind, corrupt_cell):
        for row in draw_rows(name) if rng.random() < column_share else ():
            columns[name][row], kinds[name][row] = corrupt_cell(columns[name][row]), kind

    has_typos_in_numbers = rng.random() < 0.3
    for kind, (probability, suits_text, suits_numbers) in kind_settings.items():
        if suits_text and kind.endswith(("typo", "letter")):
            suits_numbers = has_typos_in_numbers
        for name in names if rng.random() < probability else ():
            if suits_numbers if corrupters[name].is_numeric else suits_text:
                corrupt_column(name, kind, getattr(corrupters[name], f"add_{kind}"))
    if rng.random() < RULE_VIOLATION_PROBABILITY:
        for name in find_dependent_columns(cells[names]):
            corrupt_column(name, "rule_violation", corrupters[name].add_other_value)
    if rng.random() < COLUMN_SWAP_PROBABILITY and len(names) > 1:
        index = rng.integers(len(names) - 1)
        first, second = names[index : index + 2]
        for row in draw_rows(first):
            columns[first][row], columns[second][row] = columns[second][row], columns[first][row]
            kinds[first][row] = kinds[second][row] = "column_swap"
    return pl.DataFrame(columns, cells.schema), pl.DataFrame(kinds, cells.schema)
