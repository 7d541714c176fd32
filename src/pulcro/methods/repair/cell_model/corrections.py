"""What the user's corrections teach: rewrite rules, and offsets to the scores of like cells."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from math import isfinite, log10

import numpy as np
import polars as pl

from pulcro.core.table import FloatArray, Mask, set_missing, to_strings
from pulcro.methods.repair.cell_model.edits import (
    UNRELATED_PATTERN,
    classify_edit,
    describe_pattern,
    find_difference,
)

MAX_RULES = 200  # that are tested in one column
PATTERN_STRENGTH, PAIR_STRENGTH = 2.0, 0.1  # the weight of the model, in decisions
_MAX_FACTOR_ERROR = 0.005


@dataclass(frozen=True)
class TextRule:
    """Replaces `text` by `replacement` at the "start", the "end", "anywhere" or as the "whole"."""

    text: str
    replacement: str | None  # None makes the cell missing
    anchor: str
    length: int = 0  # if set, the rule applies only to cells of this length
    probability: float = 0.0

    def rewrite_cells(self, cells: pl.Series) -> tuple[Mask, pl.Series]:
        """Return which `cells` match, and their new values."""
        pattern = pl.select(pl.lit(self.text).str.escape_regex()).item()
        if self.anchor in ("start", "end") and not self.replacement and not self.text.isdigit():
            pattern = re.sub(r"\d+", r"\\d+", pattern)  # as in a date after a time
        pattern = "^" * (self.anchor in ("start", "whole")) + pattern
        pattern += "$" * (self.anchor in ("end", "whole"))
        is_match = cells.str.contains(pattern)
        if self.length:
            is_match &= cells.str.len_chars() == self.length
        values = cells.str.replace_all(pattern, (self.replacement or "").replace("$", "$$"))
        return is_match.fill_null(False).to_numpy(), set_missing(values, values == "")

    def describe_change(self) -> str:
        return "with the same value" if self.anchor == "whole" else "in the same way"


@dataclass(frozen=True)
class FactorRule:
    """Multiplies the numbers from `low` to `high` by `factor`."""

    factor: float
    low: float
    high: float
    decimals: int
    probability: float = 0.0

    def rewrite_cells(self, cells: pl.Series) -> tuple[Mask, pl.Series]:
        numbers = cells.cast(pl.Float64, strict=False)
        is_match = numbers.is_between(self.low, self.high).fill_null(False).to_numpy()
        return is_match, to_strings((numbers * self.factor).round(self.decimals))

    def describe_change(self) -> str:
        return f"by a factor of {self.factor:.3g}"


type Rule = TextRule | FactorRule


def learn_rules(
    examples: Sequence[tuple[str, str | None]], counts: Mapping[str, float], unchanged: pl.Series
) -> list[Rule]:
    """Return the rules that explain `examples`: one column's observed and correct values.

    `counts` has the rows of each value. A rule starts from a prior probability, and each further
    example that it matches counts for or against it. The `unchanged` cells, which the user left
    alone in rows with other corrections, count half against it.
    """
    errors = [(observed, value) for observed, value in examples if observed != value]
    candidates: list[Rule] = [
        rule for error in errors for rule in _propose_text_rules(*error, counts)
    ]
    candidates += (_discount_broad_rule(rule, counts) for rule in _propose_factor_rules(errors))
    observed = pl.Series([example[0] for example in examples], dtype=pl.String)
    expected = pl.Series([example[1] for example in examples], dtype=pl.String)
    rules = []
    for rule in list(dict.fromkeys(candidates))[:MAX_RULES]:
        is_match, values = rule.rewrite_cells(observed)
        hit_count = (is_match & values.eq_missing(expected).to_numpy()).sum()
        match_count = is_match.sum() + rule.rewrite_cells(unchanged)[0].sum() / 2
        probability = (hit_count - 1 + rule.probability) / max(match_count, 1)
        if probability >= 0.5:
            rules.append(replace(rule, probability=float(probability)))
    return sorted(rules, key=lambda rule: -rule.probability)


def _propose_text_rules(
    observed: str, value: str | None, counts: Mapping[str, float]
) -> Iterator[TextRule]:
    # A frequent value is usually valid, and was only wrong in this row.
    is_rare = counts.get(observed, 0) <= counts.get(value or "", 0) / 3
    is_similar = value is not None and classify_edit(observed, value) is not None
    is_number = _parse_number(observed) is not None
    # An unrelated value may be valid elsewhere too, unless it abbreviates the correct one.
    is_abbreviation = value is None or value.lower().startswith(observed.lower().rstrip("."))
    prior = (0.9 if is_similar else 0.6 if is_abbreviation else 0.2) * (is_rare or value is None)
    yield TextRule(observed, value, "whole", probability=prior / (1 + is_number))
    if value is None:
        return
    start, added, removed = find_difference(observed, value)
    if len(added) == len(observed):
        return
    is_at_end = start + len(added) == len(observed)
    is_plain = all(map(str.isalnum, added)) and (len(added) < 3 or is_number)
    if start == 0 or is_at_end:
        anchor, length = "end" if is_at_end else "start", 0 if added else len(observed)
        yield TextRule(added, removed, anchor, length, -0.5 if is_plain or removed else 0.6)
    if added and not is_number:
        # With the previous character, which tells a doubled one from a single one.
        context = added if observed[:start].endswith(added) else ""
        prior = -0.5 if is_plain or added.isspace() else 0.3
        yield TextRule(context + added, context + removed, "anywhere", probability=prior)


def _propose_factor_rules(errors: Sequence[tuple[str, str | None]]) -> Iterator[FactorRule]:
    pairs = [(_parse_number(observed), _parse_number(value or "")) for observed, value in errors]
    numbers = np.array([pair for pair in pairs if all(pair)], float).reshape(-1, 2)[:MAX_RULES]
    factors = numbers[:, 1] / numbers[:, 0]
    for factor in factors[np.abs(np.log(np.abs(factors))) > 0.4]:
        group = numbers[np.abs(factors / factor - 1) < _MAX_FACTOR_ERROR]
        factor = float(group[:, 1].sum() / group[:, 0].sum())
        is_power = abs(log10(abs(factor)) - round(log10(abs(factor)))) < 1e-9
        # A like cell is nearer to these wrong values than to their corrections.
        margin = max(abs(factor), 1 / abs(factor)) ** 0.5
        center = float(np.median(group[:, 0]))
        bounds = [center / margin, center * margin, *group[:, 0].tolist()]
        decimals = max(len(f"{value:.10g}".partition(".")[2]) for value in group[:, 1])
        yield FactorRule(
            factor if is_power else _simplify_factor(factor, group, decimals),
            min(bounds),
            max(bounds),
            10 if is_power else decimals,
            0.7 if is_power else 0.2 if len(np.unique(group[:, 0])) > 1 else -0.5,
        )


def _simplify_factor(factor: float, pairs: FloatArray, decimals: int) -> float:
    """Return the factor or divisor of fewest digits, like 2.54, that reproduces all `pairs`."""
    for digit_count in range(1, 6):
        for exponent in (1, -1):
            candidate = float(float(f"{factor**exponent:.{digit_count}g}") ** exponent)
            if np.array_equal((pairs[:, 0] * candidate).round(decimals), pairs[:, 1]):
                return candidate
    return factor


def _discount_broad_rule(rule: FactorRule, counts: Mapping[str, float]) -> FactorRule:
    """Require a second example of a rule that would change much of its column."""
    is_match, _ = rule.rewrite_cells(pl.Series(list(counts), dtype=pl.String))
    is_broad = np.average(is_match, weights=list(counts.values())) > 0.1
    return replace(rule, probability=min(rule.probability, 0.2)) if is_broad else rule


def _parse_number(text: str) -> float | None:
    try:
        return number if isfinite(number := float(text)) else None
    except ValueError:
        return None


def add_patterns(suggestions: pl.DataFrame) -> pl.DataFrame:
    """Add the `pattern` of each `value` and `suggestion`, and a `pair` for those that are edits."""
    keys = ["value", "suggestion"]
    pairs = suggestions.select(keys).unique()
    patterns = pl.Series([describe_pattern(*pair) for pair in pairs.rows()], dtype=pl.String)
    pair = pl.concat_str("value", pl.col("suggestion").fill_null(""), separator=" → ")
    pairs = pairs.with_columns(pattern=patterns).with_columns(
        pair=pl.when(pl.col("pattern") != UNRELATED_PATTERN).then(pair)
    )
    return suggestions.join(pairs, on=keys, how="left", nulls_equal=True, maintain_order="left")


type Offsets = dict[str, dict[str, float]]  # by column, and by pattern or pair


def learn_offsets(outcomes: pl.DataFrame) -> Offsets:
    """Return how far the scores fall short of `is_correct`, shrunk toward zero.

    `outcomes` holds decided suggestions, with their `column`, `score`, `pattern` and `pair`.
    """
    offsets: Offsets = defaultdict(dict)
    for key, strength in (("pattern", PATTERN_STRENGTH), ("pair", PAIR_STRENGTH)):
        residuals = (
            apply_offsets(outcomes, offsets)
            .drop_nulls(key)
            .group_by("column", key, maintain_order=True)
            .agg((pl.col("is_correct") - pl.col("score")).sum() / (pl.len() + strength))
        )
        for name, text, offset in residuals.rows():
            offsets[name][text] = offset
    return dict(offsets)


def apply_offsets(suggestions: pl.DataFrame, offsets: Offsets) -> pl.DataFrame:
    """Add to each `score` the offsets of its `pattern` and its `pair`."""
    score = pl.col("score")
    for name, items in offsets.items():
        pattern_offset, pair_offset = (
            pl.col(key).replace_strict(items, default=0.0, return_dtype=pl.Float64).fill_null(0)
            for key in ("pattern", "pair")
        )
        shifted = ((score + pattern_offset).clip(0.01, 0.99) + pair_offset).clip(0.01, 0.99)
        suggestions = suggestions.with_columns(
            score=pl.when(pl.col("column") == name).then(shifted).otherwise(score)
        )
    return suggestions
