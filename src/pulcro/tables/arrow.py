"""Conversion of Arrow arrays to Polars, including the types that Polars cannot import."""

import json
import sys
from contextlib import suppress
from importlib.util import find_spec
from typing import Any
from uuid import UUID

import numpy as np
import polars as pl
lazy import pandas as pd
lazy import pyarrow as pa  # type: ignore[import-untyped]
lazy from pyarrow import compute

from pulcro.errors import PulcroError

MAX_DECIMAL_DIGITS = 38  # the precision of a Polars decimal
_EXTENSION_NAME, _EXTENSION_METADATA = b"ARROW:extension:name", b"ARROW:extension:metadata"


def is_arrow(data: object) -> bool:
    module = sys.modules.get("pyarrow")
    return module is not None and isinstance(data, module.Table | module.RecordBatch)


def is_supported_time_zone(name: str) -> bool:
    """Whether Polars has the time zone `name`. Of the fixed offsets, it has only whole hours."""
    with suppress(pl.exceptions.PolarsError):
        pl.Series(dtype=pl.Datetime("us", "UTC")).dt.convert_time_zone(name)
        return True
    return False


def has_unsupported_time_zone(arrow_type: Any) -> bool:
    time_zone = getattr(arrow_type, "tz", None)
    return time_zone is not None and not is_supported_time_zone(time_zone)


def is_wide_decimal(arrow_type: Any) -> bool:
    return bool(
        pa.types.is_decimal256(arrow_type)
        or (pa.types.is_decimal(arrow_type) and not 0 <= arrow_type.scale <= arrow_type.precision)
    )


def needs_conversion(field: Any) -> bool:
    """Whether Polars would reject the type of `field`, or import it as an extension type."""
    arrow_type = field.type
    if pa.types.is_dictionary(arrow_type):
        return needs_conversion(pa.field("", arrow_type.value_type))
    return bool(
        _get_extension_name(field)
        or is_wide_decimal(arrow_type)
        or has_unsupported_time_zone(arrow_type)
        or pa.types.is_union(arrow_type)
        or pa.types.is_interval(arrow_type)
        or pa.types.is_run_end_encoded(arrow_type)
        or pa.types.is_list_view(arrow_type)
        or pa.types.is_large_list_view(arrow_type)
        or any(map(needs_conversion, map(arrow_type.field, range(arrow_type.num_fields))))
    )


def from_arrow(array: Any, field: Any = None) -> pl.Series:
    """Convert `array` to a series. The metadata of `field` may name an unregistered extension."""
    field = field or pa.field("", array.type)
    if isinstance(array, pa.ChunkedArray):
        if not needs_conversion(field):
            return pl.Series("", array).rechunk()
        array = array.combine_chunks() if array.num_chunks else pa.nulls(0, array.type)
    if not needs_conversion(field):
        return pl.Series("", array)
    if _get_extension_name(field):
        return _convert_extension(array, field)
    if is_wide_decimal(array.type):
        texts = format_decimals(array)
        return texts.cast(find_decimal_dtype(texts))
    if has_unsupported_time_zone(array.type):
        return from_arrow(array.cast(pa.timestamp(array.type.unit, "UTC")))
    if pa.types.is_dictionary(array.type):
        return from_arrow(array.dictionary).gather(pl.Series(array.indices))
    if pa.types.is_run_end_encoded(array.type):
        with suppress(pa.ArrowNotImplementedError):
            return from_arrow(compute.run_end_decode(array))
    return pl.Series("", array.to_pylist(), dtype=pl.Object)


def format_decimals(array: Any) -> pl.Series:
    """Format the decimals in `array` without an exponent or trailing fractional zeros."""
    texts = [None if value is None else format(value, "f") for value in array.to_pylist()]
    return pl.Series("", texts, pl.String).str.replace(r"(?:(\.\d*[1-9])|\.)0*$", "$1")


def find_decimal_dtype(texts: pl.Series) -> pl.DataType:
    """Return a decimal dtype that holds `texts`, or else Categorical, which is never rounded."""
    integer_digits, scale = (
        int(texts.str.extract(pattern).str.len_bytes().fill_null(0).to_numpy().max(initial=0))
        for pattern in (r"^-?0*(\d*)", r"\.(\d*)")
    )
    fits = integer_digits + scale <= MAX_DECIMAL_DIGITS
    return pl.Decimal(MAX_DECIMAL_DIGITS, scale) if fits else pl.Categorical()


def _get_extension_name(field: Any) -> str:
    if isinstance(field.type, pa.BaseExtensionType):
        return str(field.type.extension_name)
    return str((field.metadata or {}).get(_EXTENSION_NAME, b"").decode(errors="replace"))


def _get_extension_parameter(field: Any, key: str) -> Any:
    if isinstance(field.type, pa.BaseExtensionType):
        return getattr(field.type, key)
    return json.loads(field.metadata[_EXTENSION_METADATA])[key]


def _convert_extension(array: Any, field: Any) -> pl.Series:
    """Convert the extension types with a scalar meaning, and the storage of any other."""
    storage = getattr(array, "storage", array)
    match _get_extension_name(field):
        case "arrow.uuid":
            texts = [cell and str(UUID(bytes=cell)) for cell in storage.to_pylist()]
            return pl.Series("", texts, pl.String)
        case "arrow.bool8":
            return from_arrow(storage).cast(pl.Boolean)
        case "pandas.period":
            return _convert_periods(from_arrow(storage), _get_extension_parameter(field, "freq"))
        case "pandas.interval":
            closed = _get_extension_parameter(field, "closed")
            start = "[" if closed in ("left", "both") else "("
            end = "]" if closed in ("right", "both") else ")"
            texts = [
                bounds and f"{start}{bounds['left']}, {bounds['right']}{end}"
                for bounds in storage.to_pylist()
            ]
            return pl.Series("", texts, pl.Categorical)
    return from_arrow(storage)


def _convert_periods(ordinals: pl.Series, frequency: str) -> pl.Series:
    """Convert pandas periods to the dates or timestamps at which they start."""
    if not find_spec("pandas"):
        raise PulcroError("It has a column of pandas periods. Run: pip install pandas")
    integers = ordinals.fill_null(np.iinfo(np.int64).min).to_numpy()  # the ordinal of NaT
    periods = pd.PeriodIndex.from_ordinals(integers, freq=frequency)
    starts = pl.Series("", periods.to_timestamp().to_numpy())
    has_whole_days = periods.freqstr.lstrip("0123456789")[0] in "YQMWBD"
    return starts.cast(pl.Date) if has_whole_days else starts
