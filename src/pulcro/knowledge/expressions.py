"""Vectorized evaluation of formulas such as `total == net + tax`.

Formulas are parsed with `ast`, and only the node types listed here are interpreted. They are never
executed as Python.
"""

import ast
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from datetime import date, datetime
from functools import reduce
from itertools import product
from typing import Any, Literal

import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.date_precision import MICROSECONDS_PER_DAY
from pulcro.core.table import Table, set_missing, to_strings
from pulcro.errors import PulcroError, suggest_name
from pulcro.knowledge.name_matching import normalize_categories, normalize_category

MAX_LENGTH, MAX_TERMS = 10_000, 200
_TOKEN_PATTERN = re.compile(r"""'[^']*'|"[^"]*"|`([^`]+)`|(?<![<>=!])(=)(?!=)""")
_ARITHMETIC: dict[type, Callable[..., Any]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Mod: operator.mod,
    ast.Pow: operator.pow,
}
_COMPARISONS: dict[type, Callable[..., Any]] = {
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}

ValueType = Literal["number", "date", "text", "condition"]


def _count_years(start: pl.Series, end: pl.Series) -> pl.Series:
    """Return the completed years from `start` to `end`, as for an age."""

    def get_month_day(timestamps: pl.Series) -> pl.Series:
        return timestamps.dt.month().cast(pl.Int32) * 100 + timestamps.dt.day()

    return (
        end.dt.year() - start.dt.year() - (get_month_day(end) < get_month_day(start)).cast(pl.Int32)
    )


def _count_days(start: pl.Series, end: pl.Series) -> pl.Series:
    return (end - start).dt.total_microseconds() / MICROSECONDS_PER_DAY


def _align_datetimes(left: pl.Series, right: pl.Series) -> tuple[pl.Series, pl.Series]:
    """Make two series comparable: as dates if either is a date, else as naive datetimes.

    If both have a time zone, they are converted to UTC first.
    """
    if pl.Date in (left.dtype, right.dtype):
        return left.dt.date(), right.dt.date()
    if all(getattr(series.dtype, "time_zone", None) for series in (left, right)):
        left, right = left.dt.convert_time_zone("UTC"), right.dt.convert_time_zone("UTC")
    return left.dt.replace_time_zone(None), right.dt.replace_time_zone(None)


_FUNCTIONS: dict[str, tuple[tuple[ValueType, ...], Callable[..., pl.Series]]] = {
    "abs": (("number",), lambda x: x.abs()),
    "round": (("number",), lambda x: x.round(mode="half_away_from_zero")),
    "min": (("number", "number"), lambda x, y: x.zip_with(x <= y, y) + 0 * x),
    "max": (("number", "number"), lambda x, y: x.zip_with(x >= y, y) + 0 * x),
    "year": (("date",), lambda day: day.dt.year()),
    "month": (("date",), lambda day: day.dt.month()),
    "days": (("date", "date"), lambda *span: _count_days(*_align_datetimes(*span))),
    "years": (("date", "date"), lambda *span: _count_years(*_align_datetimes(*span))),
}


@dataclass(frozen=True)
class Formula:
    """A parsed formula. A name that contains spaces must be in backticks.

    >>> Formula.from_text("age = years(`birth date`, visit)").names
    ['age', 'birth date', 'visit']
    """

    text: str
    tree: ast.expr

    @classmethod
    def from_text(cls, text: str) -> Formula:
        if len(text) > MAX_LENGTH:
            raise PulcroError(f"A rule is over {MAX_LENGTH:,} characters long. Split it.")
        quoted_names: dict[str, str] = {}

        def replace_token(match: re.Match[str]) -> str:
            if match[1]:
                quoted_names[placeholder := f"_quoted_{len(quoted_names)}_"] = match[1]
                return f" {placeholder} "
            return "==" if match[2] else match[0]

        try:
            tree = ast.parse(f"({_TOKEN_PATTERN.sub(replace_token, text)}\n)", mode="eval").body
        except SyntaxError, ValueError, RecursionError, MemoryError:
            raise PulcroError(
                f'The rule "{text[:200]}" cannot be read. Write it like `end date` >= start, with '
                "backticks around any name that is not a single word, and lowercase for "
                "and, or, not."
            ) from None
        if _count_terms(tree) > MAX_TERMS or _measure_depth(tree) > MAX_TERMS:
            raise PulcroError(
                f"A rule has over {MAX_TERMS} terms or levels. Split it, or test for several "
                'values with "in [...]".'
            )
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):
                node.id = quoted_names.get(node.id, node.id)
        return cls(text, tree)

    @property
    def names(self) -> list[str]:
        """The column names as written in the formula, from left to right."""
        return _list_names(self.tree)

    def iter_compared_values(self) -> Iterator[tuple[str, str]]:
        """Yield (name, constant) for each equality or membership test."""
        for node in ast.walk(self.tree):
            match node:
                case ast.Compare(ops=[ast.Eq() | ast.NotEq() | ast.In() | ast.NotIn()]):
                    operands = [node.left, *getattr(node.comparators[0], "elts", node.comparators)]
                    values = [
                        str(operand.value)
                        for operand in operands
                        if isinstance(operand, ast.Constant)
                    ]
                    names = [operand.id for operand in operands if isinstance(operand, ast.Name)]
                    yield from product(names, values)

    def get_definition(self, name: str) -> Formula | None:
        """Return the other side if this is an equation with `name` alone on one side, else None."""
        match self.tree:
            case ast.Compare(left=left, ops=[ast.Eq()], comparators=[right]):
                for variable, expression in ((left, right), (right, left)):
                    if isinstance(variable, ast.Name) and variable.id == name not in _list_names(
                        expression
                    ):
                        return Formula(self.text, expression)
        return None

    def evaluate_rows(
        self,
        table: Table,
        columns: Mapping[str, str],
        expected_type: ValueType,
        tolerance: float = 0,
    ) -> pl.Series:
        """Return each row's value, or null if it depends on a missing value.

        `columns` maps the formula's names to column names.
        """
        operands = {name: _get_operand(table, columns[name]) for name in self.names}
        try:
            return _FormulaInterpreter(operands, len(table), tolerance).evaluate_as(
                self.tree, expected_type
            )
        except PulcroError as error:
            raise PulcroError(f'In the rule "{self.text[:200]}", {error}') from None


def _count_terms(tree: ast.expr) -> int:
    """Count the terms that `and`, `or`, arithmetic and chained comparisons join.

    >>> _count_terms(ast.parse("a + b > 1 or 0 < c < 9 or d in [1, 2]", mode="eval").body)
    5
    """
    term_count = 1
    for node in ast.walk(tree):
        match node:
            case ast.BinOp():
                term_count += 1
            case ast.BoolOp(values=operands) | ast.Compare(comparators=operands):
                term_count += len(operands) - 1
    return term_count


def _measure_depth(tree: ast.expr) -> int:
    nodes, depth = list[ast.AST]([tree]), 0
    while nodes := [child for node in nodes for child in ast.iter_child_nodes(node)]:
        depth += 1
    return depth


def _list_names(tree: ast.expr) -> list[str]:
    function_nodes = {node.func for node in ast.walk(tree) if isinstance(node, ast.Call)}
    names = [
        node for node in ast.walk(tree) if isinstance(node, ast.Name) and node not in function_nodes
    ]
    names.sort(key=lambda node: (node.lineno, node.col_offset))
    return list(dict.fromkeys(node.id for node in names))


def _get_operand(table: Table, name: str) -> tuple[pl.Series, ValueType]:
    values, kind = table[name], table.columns[name].kind
    if kind is ColumnKind.NUMBER:
        return values.cast(pl.Float64), "number"
    if kind is ColumnKind.DATE:
        return values if values.dtype == pl.Date else values.dt.cast_time_unit("us"), "date"
    return normalize_categories(to_strings(values)), "text"


@dataclass(frozen=True)
class _FormulaInterpreter:
    columns: Mapping[str, tuple[pl.Series, ValueType]]
    row_count: int
    tolerance: float

    def make_constant(self, value: float | str | date) -> pl.Series:
        return pl.repeat(value, self.row_count, eager=True)

    def evaluate_as(self, node: ast.expr, expected_type: ValueType) -> pl.Series:
        if expected_type == "date" and isinstance(node, ast.Constant):
            try:
                text = str(node.value)
                timestamp = datetime.fromisoformat(text).replace(tzinfo=None)
                return self.make_constant(timestamp if ":" in text else timestamp.date())
            except ValueError:
                raise PulcroError(
                    f'{node.value!r} is not a date. Write it as "2024-12-31".'
                ) from None
        # a category may be 2 or True
        if expected_type == "text" and isinstance(node, ast.Constant):
            return self.make_constant(normalize_category(str(node.value)))
        value, value_type = self.evaluate_node(node)
        if value_type != expected_type:
            raise PulcroError(
                f"{_format_node(node)} is a {value_type} where a {expected_type} is needed."
            )
        return value

    def evaluate_node(self, node: ast.expr) -> tuple[pl.Series, ValueType]:
        match node:
            case ast.Name(id=name):
                return self.columns[name]
            case ast.Constant(value=str(text)):
                return self.make_constant(normalize_category(text)), "text"
            case ast.Constant(value=int(number) | float(number)) if abs(number) < 1e300:
                return self.make_constant(float(number)), "number"
            case ast.UnaryOp(op=ast.USub(), operand=operand):
                return -self.evaluate_as(operand, "number"), "number"
            case ast.UnaryOp(op=ast.Not(), operand=operand):
                return ~self.evaluate_as(operand, "condition"), "condition"
            case ast.BinOp(left=left, op=op, right=right) if type(op) in _ARITHMETIC:
                value = _ARITHMETIC[type(op)](
                    *(self.evaluate_as(n, "number") for n in (left, right))
                )
                # Division by zero yields null, like a missing value.
                return set_missing(value, ~value.is_finite()), "number"
            case ast.BoolOp(op=op, values=values):
                combine = operator.and_ if isinstance(op, ast.And) else operator.or_
                return reduce(
                    combine, (self.evaluate_as(child, "condition") for child in values)
                ), "condition"
            case ast.Compare(left=left, ops=ops, comparators=comparators):
                comparisons = map(
                    self._evaluate_comparison,
                    [left, *comparators[:-1]],
                    ops,
                    comparators,
                    strict=True,
                )
                return reduce(operator.and_, comparisons), "condition"
            case ast.Call(func=ast.Name(id=name), args=arguments, keywords=[]):
                return self._evaluate_call(name, arguments), "number"
        raise PulcroError(
            f"{_format_node(node)} is not supported. A rule has columns, numbers, quoted text, "
            "arithmetic, comparisons, and, or, not, in, and a few functions."
        )

    def _evaluate_comparison(
        self,
        left: ast.expr,
        op: ast.cmpop,
        right: ast.expr,
        left_result: tuple[pl.Series, ValueType] | None = None,
    ) -> pl.Series:
        """Compare two nodes. `left_result` saves evaluating `left` for each item of a list."""
        if isinstance(op, ast.In | ast.NotIn) and isinstance(right, ast.List | ast.Tuple):
            left_result = None if isinstance(left, ast.Constant) else self.evaluate_node(left)
            matches = (
                self._evaluate_comparison(left, ast.Eq(), item, left_result) for item in right.elts
            )
            is_member = reduce(operator.or_, matches, self.make_constant(False))
            return is_member if isinstance(op, ast.In) else ~is_member
        if type(op) not in _COMPARISONS:
            raise PulcroError('"in" takes a list such as ["a", "b"]; otherwise use == or !=.')
        if isinstance(left, ast.Constant):  # the other operand determines its type
            right_values, value_type = self.evaluate_node(right)
            left_values = self.evaluate_as(left, value_type)
        else:
            left_values, value_type = left_result or self.evaluate_node(left)
            right_values = self.evaluate_as(right, value_type)
        if value_type == "condition":
            raise PulcroError('conditions are joined by "and" or "or", and not compared.')
        if value_type == "date":
            left_values, right_values = _align_datetimes(left_values, right_values)
        # the category "02" equals 2
        if value_type == "text" and (_is_number(left) or _is_number(right)):
            numbers = [item.cast(pl.Float64, strict=False) for item in (left_values, right_values)]
            if isinstance(op, ast.Eq | ast.NotEq):  # non-numeric text equals no number
                numbers = [series.fill_null(float("inf")) for series in numbers]
            is_missing = left_values.is_null() | right_values.is_null()
            left_values, right_values = set_missing(numbers[0], is_missing), numbers[1]
        if value_type == "number":  # compare with a tolerance, so that 0.1 + 0.2 equals 0.3
            tolerance = self.tolerance + 1e-12 * (left_values.abs() + right_values.abs())
            difference = left_values - right_values
            left_values, right_values = (
                difference * (difference.abs() > tolerance).cast(pl.Float64),
                self.make_constant(0.0),
            )
        result: pl.Series = _COMPARISONS[type(op)](left_values, right_values)
        return result

    def _evaluate_call(self, name: str, arguments: list[ast.expr]) -> pl.Series:
        if name not in _FUNCTIONS:
            raise PulcroError(f'there is no function "{name}". {suggest_name(name, _FUNCTIONS)}')
        parameter_types, function = _FUNCTIONS[name]
        if len(arguments) != len(parameter_types):
            raise PulcroError(f"write {name}({', '.join(parameter_types)}).")
        return function(*map(self.evaluate_as, arguments, parameter_types, strict=True)).cast(
            pl.Float64
        )


def _is_number(node: ast.expr) -> bool:
    return isinstance(node, ast.Constant) and type(node.value) in (int, float)


def _format_node(node: ast.expr) -> str:
    return f'"{ast.unparse(node)[:80]}"'
