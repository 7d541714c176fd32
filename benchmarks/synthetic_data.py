"""Deterministic generators of large tables with realistic structure, for timing benchmarks.

Every generator returns a Polars frame whose last column is `TARGET`. `get_cached_csv` writes a
generated table to a CSV file once:

    get_cached_csv(directory, make_activity_table, 2_900_000)
    get_cached_csv(directory, make_business_table, 1_000_000, 30)
    get_cached_csv(directory, resample_table, data / "tables/anuran_calls.csv", "Species", 300_000)
    get_cached_csv(directory, make_half_missing_table, 100_000)
"""

import hashlib
import os
from pathlib import Path

import numpy as np
import polars as pl
from scipy.signal import lfilter

TARGET = "y"

_ACTIVITIES = [
    *("lying", "sitting", "standing", "walking", "running", "cycling", "nordic walking"),
    *("ascending stairs", "descending stairs", "vacuuming", "ironing", "rope jumping"),
]
_CHANNELS = [
    "temperature",
    *(f"{sensor}_{axis}" for sensor in ("acc16", "acc6", "gyro", "magnet") for axis in "xyz"),
    *(f"orientation_{i}" for i in range(4)),
]
_SYLLABLES = [consonant + vowel for consonant in "bdfgklmnprstvz" for vowel in "aeiou"]


def get_cached_csv(directory, make_table, *arguments):
    """Return the path of a CSV file of `make_table(*arguments)`, writing it if it is absent.

    Any change to this module invalidates the cache.
    """
    name_parts = [make_table.__name__, *(Path(str(argument)).stem for argument in arguments)]
    version = hashlib.sha256(Path(__file__).read_bytes()).hexdigest()[:6]
    path = Path(directory) / f"{'-'.join(name_parts)}-{version}.csv"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        temp_path = path.with_suffix(f".{os.getpid()}.part")
        make_table(*arguments).write_csv(temp_path)
        temp_path.replace(path)
    return path


def make_activity_table(row_count, seed=0):
    """Simulate body sensors at 100 Hz, in the 54 columns of DQF4CT's activity study.

    Nine subjects are concatenated, and the time restarts for each. Each performs 12 activities of
    unequal duration twice, in contiguous runs. The 51 channels of three sensor units are linear
    mixtures of 36 latent factors, with autocorrelations of 0.5 to 0.95 and slowly decaying weights,
    so the local intrinsic dimension is 15 to 20. The activity sets the factors' mean, amplitude and
    frequency, and the subject adds an offset. Each channel has independent drift and noise. The
    heart rate follows the amplitude, and is observed in one row of 11. Each sensor unit is missing,
    in bursts, from 2% of the rows.
    """
    rng = np.random.default_rng(seed)
    factor_count, channel_count = 36, 3 * len(_CHANNELS)
    mixing_matrix = (
        rng.normal(size=(factor_count, channel_count))
        * np.arange(1, factor_count + 1)[:, None] ** -0.3
    )
    mixing_matrix /= np.linalg.norm(mixing_matrix, axis=0)
    centers, frequencies = rng.normal(0, 0.9, (12, factor_count)), rng.uniform(0.5, 3, 12)
    amplitudes, duration_weights = rng.uniform(0.6, 1.3, 12), np.linspace(1, 0.25, 12)
    autocorrelations, scales = (
        np.linspace(0.5, 0.95, factor_count),
        rng.lognormal(1, 0.8, channel_count),
    )
    offsets = rng.normal(0, 2, channel_count)
    names = [
        f"{sensor_unit}_{name}" for sensor_unit in ("hand", "chest", "ankle") for name in _CHANNELS
    ]

    def make_subject_rows(subject_row_count):
        activity_order = np.concatenate([rng.permutation(12), rng.permutation(12)])
        lengths = duration_weights[activity_order] * rng.uniform(0.6, 1.4, len(activity_order))
        activity_ids = activity_order.repeat(
            rng.multinomial(subject_row_count, lengths / lengths.sum())
        )
        timestamps = np.arange(subject_row_count) / 100 + rng.integers(5, 40)
        latent = np.column_stack(
            [
                _make_ar1_series(rng, subject_row_count, autocorrelation)
                for autocorrelation in autocorrelations
            ]
        )
        latent[:, :6] += np.sin(
            2 * np.pi * (frequencies[activity_ids] * timestamps)[:, None] + rng.uniform(0, 6, 6)
        )
        latent = (
            latent * amplitudes[activity_ids, None]
            + centers[activity_ids]
            + rng.normal(0, 0.3, factor_count)
        )
        values = latent @ mixing_matrix + 0.15 * rng.standard_normal(
            (subject_row_count, channel_count), np.float32
        )
        knots = np.linspace(0, subject_row_count, 20)
        for column in values.T:
            column += np.interp(
                np.arange(subject_row_count), knots, rng.normal(0, 0.06, 20).cumsum()
            )
        values = ((values + offsets) * scales).round(5)
        for sensor_unit in np.split(values, 3, axis=1):
            sensor_unit[
                (rng.random(subject_row_count // 5 + 1) < 0.02).repeat(5)[:subject_row_count]
            ] = np.nan
        heart_rate = (
            30
            + 80 * amplitudes[activity_ids]
            + rng.normal(0, 8)
            + 9 * _make_ar1_series(rng, subject_row_count, 0.999)
        )
        heart_rate = np.where(np.arange(subject_row_count) % 11, np.nan, heart_rate.round())
        frame = pl.DataFrame({"time": timestamps.round(2), "heart_rate": heart_rate})
        frame = frame.hstack(pl.DataFrame(values, names, orient="row")).fill_nan(None)
        labels = pl.Series(TARGET, _ACTIVITIES).gather(activity_ids)
        return frame.with_columns(pl.col("heart_rate").cast(pl.Int32), labels)

    return pl.concat(
        make_subject_rows(len(row_indices))
        for row_indices in np.array_split(np.arange(row_count), 9)
    )


def make_business_table(row_count, column_count=30, seed=0):
    """Generate a business table of mixed types, with typical data errors.

    The columns are correlated through ten latent factors with twelve clusters. Of every ten
    columns, five are measurements, one is a skewed amount, one is a count, and three have 2 to 30
    categories. The first column is an identifier and the second a date. The minority class has 20%
    of the rows.

    Errors: 3% missing values in half of the columns, -999 in 2% of one column, a scale error of
    1,000 in 0.2% of another, unit suffixes in 30% of a third, spelling variants in 5% of one
    categorical column, 3% label noise, and 1% duplicate rows.
    """
    rng = np.random.default_rng(seed)
    latent = _make_latent_factors(rng, row_count)
    frame = _make_mixed_columns(rng, latent, column_count - 3)
    is_mislabeled = rng.random(row_count) < 0.03
    frame = frame.with_columns(_make_binary_target(rng, latent, is_mislabeled))

    def inject_error(fraction, name, replacement):
        mask = pl.Series(rng.random(row_count) < fraction)
        return pl.when(mask).then(replacement).otherwise(name).alias(name)

    numeric_names = [name for name in frame.columns if name.startswith("measure")]
    categorical_names = [name for name in frame.columns if name.startswith("category")]
    error_expressions = [inject_error(0.02, name, -999) for name in numeric_names[:1]]
    error_expressions += [
        inject_error(0.002, name, (pl.col(name) * 1000).round()) for name in numeric_names[1:2]
    ]
    error_expressions += [
        inject_error(0.3, name, pl.format("{} kg", name)) for name in numeric_names[2:3]
    ]
    error_expressions += [
        inject_error(0.05, name, pl.col(name).str.to_uppercase() + " ")
        for name in categorical_names[:1]
    ]
    frame = frame.with_columns(error_expressions)
    frame = frame.with_columns(inject_error(0.03, name, None) for name in frame.columns[:-1:2])
    days = np.datetime64("2019-01-01") + rng.integers(1800, size=row_count)
    frame = pl.DataFrame({"id": np.arange(row_count) + 100_000, "day": days}).hstack(frame)
    return frame[
        np.where(
            rng.random(row_count) < 0.01,
            rng.integers(row_count, size=row_count),
            np.arange(row_count),
        )
    ]


def resample_table(path, target, row_count, seed=0):
    """Sample the rows of the CSV file at `path` with replacement, and perturb them.

    Numeric columns with over 20 distinct values get Gaussian noise of 5% of their standard
    deviation, and 2% missing values. In the other columns, 2% of the cells come from a random row.
    """
    rng = np.random.default_rng(seed)
    source = pl.read_csv(path, infer_schema=False)
    row_indices, columns = rng.integers(len(source), size=row_count), []
    for cells in source.drop(target):
        numbers = cells.str.strip_chars().cast(pl.Float64, strict=False)
        if numbers.n_unique() > 20:
            values = numbers.to_numpy()[row_indices] + rng.normal(
                0, 0.05 * numbers.std(), row_count
            )
            values[rng.random(row_count) < 0.02] = np.nan
            columns.append(pl.Series(cells.name, values, nan_to_null=True).round_sig_figs(6))
        else:
            donor_indices = rng.integers(len(source), size=row_count)
            columns.append(
                cells.gather(np.where(rng.random(row_count) < 0.02, donor_indices, row_indices))
            )
    return pl.DataFrame([*columns, source[target].gather(row_indices).alias(TARGET)])


def make_wide_table(row_count, column_count=2000, seed=0):
    """Generate numeric columns, each a noisy linear mixture of 40 clustered latent factors."""
    rng = np.random.default_rng(seed)
    latent = _make_latent_factors(rng, row_count, factor_count=40)
    column_count = {
        f"measure{i}": _make_numeric_column(rng, latent).round(4) for i in range(column_count - 1)
    }
    return pl.DataFrame(column_count).with_columns(_make_binary_target(rng, latent))


def make_high_cardinality_table(row_count, category_count=50_000, seed=0):
    """Generate ten mixed columns and a Zipf-distributed product name that affects the target.

    Every category occurs if `row_count` is at least twice `category_count`.
    """
    rng = np.random.default_rng(seed)
    latent, weights = _make_latent_factors(rng, row_count), 1 / np.arange(1, category_count + 1)
    product_ids = rng.choice(category_count, row_count, p=weights / weights.sum())
    guaranteed_count = min(category_count, row_count // 2)
    product_ids[rng.permutation(row_count)[:guaranteed_count]] = np.arange(guaranteed_count)
    frame = _make_mixed_columns(rng, latent, 10).with_columns(
        product=_make_words(rng, category_count).gather(product_ids)
    )
    latent[:, 0] += rng.normal(size=category_count)[product_ids]
    return frame.with_columns(_make_binary_target(rng, latent))


def make_many_class_table(row_count, class_count=100, seed=0):
    """Generate 20 mixed columns with one cluster per class and an imbalance ratio of 10."""
    rng = np.random.default_rng(seed)
    class_weights = np.geomspace(10, 1, class_count)
    labels = rng.choice(class_count, row_count, p=class_weights / class_weights.sum())
    latent = rng.normal(0, 1.5, (class_count, 10))[labels] + rng.normal(size=(row_count, 10))
    return _make_mixed_columns(rng, latent, 20).with_columns(
        _make_words(rng, class_count).gather(labels).alias(TARGET)
    )


def make_duplicated_table(row_count, seed=0):
    """Generate 20 mixed columns with 5% distinct rows, duplicated by a power law."""
    rng = np.random.default_rng(seed)
    latent = _make_latent_factors(rng, max(row_count // 20, 1))
    frame = _make_mixed_columns(rng, latent, 20).with_columns(_make_binary_target(rng, latent))
    weights = np.arange(1, len(frame) + 1) ** -0.8
    duplicate_indices = rng.choice(len(frame), row_count - len(frame), p=weights / weights.sum())
    return frame[rng.permutation(np.append(np.arange(len(frame)), duplicate_indices))]


def make_half_missing_table(row_count, seed=0):
    """Generate 20 mixed columns with 30 to 70% missing values, correlated with a latent factor."""
    rng = np.random.default_rng(seed)
    latent = _make_latent_factors(rng, row_count)
    frame, columns = _make_mixed_columns(rng, latent, 20), []
    for cells, fraction in zip(frame, np.linspace(0.3, 0.7, frame.width), strict=True):
        propensity = 0.3 * latent[:, rng.integers(10)] + rng.normal(size=row_count)
        columns.append(
            cells.set(pl.Series(propensity > np.quantile(propensity, 1 - fraction)), None)
        )
    return pl.DataFrame([*columns, _make_binary_target(rng, latent)])


def make_categorical_table(row_count, seed=0):
    """Generate 20 correlated columns of 2 to 30 categories, with 2% missing values."""
    rng = np.random.default_rng(seed)
    latent = _make_latent_factors(rng, row_count)
    columns = {
        f"category{i}": _make_categorical_column(rng, latent).set(
            pl.Series(rng.random(row_count) < 0.02), None
        )
        for i in range(20)
    }
    return pl.DataFrame(columns).with_columns(_make_binary_target(rng, latent))


def make_soil_table(row_count, column_count=12, seed=0):
    """Generate correlated numbers, counts and categories, with missing and sentinel values."""
    rng = np.random.default_rng(seed)
    latent, columns_per_kind = rng.normal(size=row_count), column_count // 6
    columns = {
        f"x{i}": (50 + 10 * i + 6 * latent + 4 * rng.normal(size=row_count)).round(3)
        for i in range(column_count - 2 * columns_per_kind)
    }
    columns |= {f"count{i}": rng.poisson(np.exp(2 + latent / 4)) for i in range(columns_per_kind)}
    columns |= {
        f"soil{i}": rng.choice(["clay", "loam", "sand"], row_count) for i in range(columns_per_kind)
    }
    frame = pl.DataFrame(
        column.set(pl.Series(rng.random(row_count) < 0.02), None)
        for column in pl.DataFrame(columns)
    )
    frame = frame.with_columns(frame["x1"].set(pl.Series(rng.random(row_count) < 0.01), -999))
    return frame.with_columns(y=np.where(latent + rng.normal(size=row_count) > 0, "yes", "no"))


def make_listing_table(row_count, seed=0):
    """Generate listings with two dates, unique text and three many-valued categories, as text."""
    rng = np.random.default_rng(seed)
    letters = np.array(list("abcdefghijklmnopqrstuvwxyz"))
    words = np.array(["".join(rng.choice(letters, rng.integers(3, 10))) for _ in range(5000)])

    def draw_phrases(word_count, vocabulary_size, separator=" "):
        indices = rng.zipf(1.2, (row_count, word_count)) % vocabulary_size
        return [separator.join(row) for row in words[indices]]

    listed = np.datetime64("2020-01-01T00:00:00") + rng.integers(10**8, size=row_count)
    power, volume = rng.integers(70, 500, row_count), rng.integers(10, 60, row_count) / 10
    sold = listed + 86_400 * rng.integers(90, size=row_count)
    return pl.DataFrame(
        {
            "listed": np.char.replace(listed.astype(str), "T", " "),
            "sold": np.char.replace(sold.astype(str), "T", " "),
            "description": draw_phrases(8, 5000),
            "seller": draw_phrases(1, 2000),
            "extras": draw_phrases(3, 15, "; "),
            "engine": [f"{hp}HP {litres}L" for hp, litres in zip(power, volume, strict=True)],
            TARGET: power + rng.normal(0, 50, row_count),
        }
    )


def _make_ar1_series(rng, length, autocorrelation):
    """Return an AR(1) series with unit variance."""
    return lfilter(
        [np.sqrt(1 - autocorrelation**2)], [1, -autocorrelation], rng.normal(size=length)
    )


def _make_latent_factors(rng, row_count, factor_count=10):
    centers = rng.normal(0, 1.2, (12, factor_count))
    return centers[rng.integers(12, size=row_count)] + rng.normal(size=(row_count, factor_count))


def _make_numeric_column(rng, latent):
    """Return a standardized random linear combination of the `latent` factors, plus noise."""
    combination = latent @ rng.normal(size=latent.shape[1])
    return (combination - combination.mean()) / (combination.std() or 1) + rng.normal(
        0, 0.3, len(latent)
    )


def _make_words(rng, count):
    """Return `count` distinct random words of four syllables."""
    digits = np.unravel_index(rng.choice(70**4, count, replace=False), (70,) * 4)
    first, second, third, fourth = (pl.Series(_SYLLABLES).gather(digit) for digit in digits)
    return first + second + third + fourth


def _make_categorical_column(rng, latent):
    category_count = rng.choice([2, 3, 4, 6, 12, 30])
    cut_points = np.sort(rng.normal(0, 0.8, category_count - 1))
    return _make_words(rng, category_count).gather(
        np.searchsorted(cut_points, _make_numeric_column(rng, latent))
    )


def _make_mixed_columns(rng, latent, column_count):
    generators = {
        "measure": lambda: (
            (_make_numeric_column(rng, latent) + 8) * rng.lognormal(1.5, 0.7)
        ).round(3),
        "amount": lambda: np.exp(4 + 0.8 * _make_numeric_column(rng, latent)).round(2),
        "count": lambda: rng.poisson(np.exp(1 + 0.5 * _make_numeric_column(rng, latent))),
        "category": lambda: _make_categorical_column(rng, latent),
    }
    kind_cycle = ["measure", "category"] * 3 + ["measure", "amount", "measure", "count"]
    return pl.DataFrame(
        {f"{kind_cycle[i % 10]}{i}": generators[kind_cycle[i % 10]]() for i in range(column_count)}
    )


def _make_binary_target(rng, latent, is_mislabeled=False):
    """Return "yes" for the 20% of rows where a nonlinear function of `latent` is highest."""
    signal = latent[:, 0] + np.sin(latent[:, 1]) * latent[:, 2] + rng.normal(0, 0.7, len(latent))
    is_high = (signal > np.quantile(signal, 0.8)) ^ is_mislabeled
    return pl.Series(TARGET, ["no", "yes"]).gather(is_high.astype(int))
