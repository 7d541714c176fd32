"""Axis scales and SVG paths. Positions are percentages, so that charts fit any width."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Self

from pulcro.report.messages import format_value

MIN_BAR_HEIGHT = 3  # percent, so that a bin with one row is visible


@dataclass(frozen=True)
class AxisScale:
    """A linear axis from `low` to `high`.

    >>> axis = AxisScale(-1, 4)
    >>> axis.to_position(0), axis.to_position(9), axis.compute_ticks()
    (20.0, 100, [(20.0, '0'), (40.0, '1'), (60.0, '2'), (80.0, '3')])
    """

    low: float
    high: float

    @classmethod
    def from_values(cls, values: Sequence[float], margin: float = 0.05) -> Self:
        low, high = min(values), max(values)
        padding = 2 * margin * (high / 2 - low / 2) if high > low else abs(low) / 2 or 1
        return cls(low - padding, high + padding)

    def to_position(self, value: float) -> float:
        """Return the position of `value` in percent, clamped to the axis."""
        # Halving the operands prevents overflow.
        span = self.high / 2 - self.low / 2
        position = (value / 2 - self.low / 2) / span * 100 if span else 50
        return round(max(0, min(100, position)), 2)

    def compute_ticks(self, tick_count: int = 4) -> list[tuple[float, str]]:
        """Return (position, label) for round values, away from the ends so that labels fit."""
        raw_step = 0.75 * (self.high / tick_count - self.low / tick_count)  # rounded up below
        if self.low % 1 == 0.5 == self.high % 1:  # bin edges of an integer column
            raw_step = max(raw_step, 1)
        if not 1e-300 < raw_step < 1e300:
            return [(50, format_value(self.low))] if math.isfinite(self.low) else []
        unit = 10 ** math.floor(math.log10(raw_step))
        step = next(
            unit * multiplier for multiplier in (1, 2, 5, 10) if unit * multiplier >= raw_step
        )
        first_index = math.ceil(self.low / step)
        values = dict.fromkeys((first_index + offset) * step for offset in range(2 * tick_count))
        ticks = [
            (self.to_position(value), _format_tick(value))
            for value in values
            if 4 <= self.to_position(value) <= 96
        ]
        return ticks[::2] if sum(len(text) for _, text in ticks) > 6 * tick_count else ticks


def _format_tick(tick: float) -> str:
    return f"{tick:.10g}" if abs(tick) < 10_000 else f"{tick:,.10g}"  # no comma in years


def build_histogram_path(
    counts: Sequence[float],
    max_count: float,
    start: float = 0,
    stop: float = 100,
    base_counts: Sequence[float] = (),
) -> str:
    """Return the SVG path of a histogram in a 100 by 100 box.

    A bar of `max_count` has the full height. The bars are stacked on `base_counts`, if given.

    >>> build_histogram_path([1, 0, 2, 1], max_count=2, stop=50)
    'M0.8 100V50H11.8V100zM25.8 100V0H36.8V100zM38.2 100V50H49.2V100z'
    """

    def compute_height(count: float) -> float:
        return max(round(100 * count / max_count), MIN_BAR_HEIGHT) if count else 0

    if stop <= start:  # a constant column has a zero-width range
        start, stop, counts, base_counts = max(start - 2, 0), min(stop + 2, 100), [sum(counts)], ()
    width, path = (stop - start) / len(counts), []
    for index, count in enumerate(counts):
        if count:
            bottom = 100 - (compute_height(base_counts[index]) if base_counts else 0)
            left, right = (round(start + (index + offset) * width, 1) for offset in (0.06, 0.94))
            path.append(f"M{left:g} {bottom}V{bottom - compute_height(count)}H{right:g}V{bottom}z")
    return "".join(path)


def build_scatter_path(
    points: Iterable[tuple[float, float]], x_scale: AxisScale, y_scale: AxisScale
) -> str:
    """Return an SVG path of zero-length lines, whose round caps stay circular when stretched.

    >>> build_scatter_path([(1, 1)], AxisScale(0, 4), AxisScale(0, 4))
    'M25.0 75.0h0'
    """
    return "".join(
        f"M{x_scale.to_position(x):.1f} {100 - y_scale.to_position(y):.1f}h0" for x, y in points
    )
