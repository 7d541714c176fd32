"""Detection of a header whose names are numbers, such as years or wavelengths."""

import re
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

from pulcro.tables.reading.cell_types import VALUE_TYPES, TextRow, ValueTypes

# actual, budget, estimate, forecast or provisional
YEAR_STATUS_PATTERN = re.compile(r"^((?:19|20)\d\d)[abefp]$", re.IGNORECASE)


def has_numeric_labels(
    row: TextRow, rows_below: Sequence[TextRow], value_types: ValueTypes
) -> bool:
    """Whether the numbers in `row` are labels: years, or a sequence such as 400, 402, 404."""
    row = replace(row, cells=[YEAR_STATUS_PATTERN.sub(r"\1", cell) for cell in row.cells])
    indices = [index for index in row.nonempty_cells if row.cell_types[index] in VALUE_TYPES]
    if (
        not rows_below
        or not indices
        or not all(_is_unsigned_decimal(row.nonempty_cells[index]) for index in indices)
    ):
        return False

    def parse_numbers(row: TextRow) -> list[float]:
        cells = (row.nonempty_cells.get(index, "") for index in indices)
        return [float(cell) for cell in cells if _is_unsigned_decimal(cell)]

    def compute_steps(sequence: list[float]) -> set[float]:
        return {round(after - before, 6) for before, after in pairwise(sequence)}

    sequence, other_sequences = parse_numbers(row), list(map(parse_numbers, rows_below[:20]))
    if all(1800 <= year <= 2100 and year.is_integer() for year in sequence):
        year_count = sum(
            1800 <= number <= 2200 for numbers in other_sequences for number in numbers
        )
        is_ordered = sequence in (sorted(set(sequence)), sorted(set(sequence), reverse=True))
        is_single_number = len(sequence) == 1 and (
            len(row.nonempty_cells) == 1 or year_count or len(rows_below) < 3
        )
        if len(set(sequence)) == len(sequence) > 2 and len(rows_below) > 2:
            is_consecutive = compute_steps(sequence) in ({1}, {-1}) and not any(
                len(compute_steps(numbers)) == 1 for numbers in other_sequences[:3]
            )
            if is_consecutive or not year_count:
                return True
        return (
            is_ordered
            and not is_single_number
            and 4 * year_count < max(sum(map(len, other_sequences)), 1)
        )
    if len(compute_steps(sequence)) != 1 or compute_steps(sequence) == {0}:
        return False
    if any(
        len(numbers) == len(sequence) > 2 and len(compute_steps(numbers)) == 1
        for numbers in other_sequences[:2]
    ):
        return False
    are_integers = all(number.is_integer() for numbers in other_sequences for number in numbers)
    is_counter = (
        sequence[0] == 0 and compute_steps(sequence) == {1} and len(sequence) >= len(value_types)
    )
    return len(sequence) >= (
        2 if is_counter and not are_integers else 4 if is_counter or not are_integers else 8
    )


def _is_unsigned_decimal(cell: str) -> bool:
    return bool(re.fullmatch(r"[0-9]{1,15}(?:\.[0-9]+)?", cell))
