"""Harmonization of units, codes and formats across sources."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

from pulcro.core.columns import Column, ColumnKind
from pulcro.errors import PulcroError, format_names, suggest_name
from pulcro.knowledge.name_matching import match_name, normalize_name
from pulcro.merging.edits import (
    apply_edits,
    convert_units,
    decode_categories,
    log_rewrite,
    parse_source_numbers,
    to_decimal_point,
    to_iso_dates,
    with_edit,
)
from pulcro.merging.format_detection import (
    detect_format,
    detect_formats,
    have_one_format,
    may_depend_on_locale,
)
from pulcro.merging.names import get_source_name, matches_source
from pulcro.merging.samples import SAMPLE_SIZE, infer_sample_types, sample_partitions
from pulcro.methods.repair.sentinels import find_sentinels
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import ColumnAdjustment, MergeOptions, RawTable


def harmonize_tables(
    sources: Sequence[RawTable], options: MergeOptions, replay: bool
) -> tuple[list[RawTable], MergeOptions]:
    """Return the adjusted `sources`, and `options` with the sentinels exempted from conversion."""
    if len(sources) == 1 and not options.adjustments:
        return list(sources), options
    # match the result of chunked reading
    if replay and any(source.row_count > SAMPLE_SIZE for source in sources):
        samples = [replace(source, cells=sample_partitions([source])) for source in sources]
        harmonized, options = harmonize_tables(samples, options, replay)
        pairs = zip(sources, harmonized, strict=True)
        return [
            replace(item, cells=apply_edits(original.cells, item.edits)) for original, item in pairs
        ], options
    # An empty adjustment marks a column whose format differs between sources.
    format_markers = [
        item
        for item in options.adjustments
        if replay and item == ColumnAdjustment(column=item.column)
    ]
    results, reformatted_names = _harmonize_formats(
        sources, [item.column for item in format_markers]
    )
    adjustments, scaled_columns = [], set()
    for adjustment in (item for item in options.adjustments if item not in format_markers):
        indices = [
            i for i, source in enumerate(results) if _find_adjusted_column(adjustment, source)
        ]
        if not indices and not replay:
            raise _make_unmatched_error(adjustment, sources)
        if not indices and adjustment.name is None:
            emit_notice(
                f'"{adjustment.column}" was adjusted in "{adjustment.file}" for training. The new '
                "rows come from another source, and were not adjusted."
            )
        for index in indices if (adjustment.factor, adjustment.offset) != (1, 0) else ():
            if (index, normalize_name(adjustment.column)) in scaled_columns:
                raise PulcroError(
                    f'There is a conflict: two [[source]] entries convert "{adjustment.column}" '
                    f'in "{get_source_name(sources[index])}". Narrow the "file" of one.'
                )
            scaled_columns.add((index, normalize_name(adjustment.column)))
        for index in indices:
            results[index], adjustment = _apply_adjustment(results[index], adjustment, replay)
        adjustments.append(adjustment)
    adjustments += [ColumnAdjustment(column=name) for name in reformatted_names]
    return results, options.model_copy(update={"adjustments": tuple(adjustments)})


def _find_adjusted_column(adjustment: ColumnAdjustment, source: RawTable) -> str | None:
    """Return the column of `source` to adjust, or None. A source-specific name also selects it."""
    name = match_name([adjustment.column], source.cells)
    is_name_match = not adjustment.name or normalize_name(
        source.original_names.get(name or "", "")
    ) == normalize_name(adjustment.name)
    return name if is_name_match and matches_source(adjustment, source) else None


def _make_unmatched_error(adjustment: ColumnAdjustment, sources: Sequence[RawTable]) -> PulcroError:
    matching_sources = [source for source in sources if matches_source(adjustment, source)]
    if not matching_sources:
        hint = suggest_name(adjustment.file, map(get_source_name, sources))
        return PulcroError(f'The knowledge names an unknown source "{adjustment.file}". {hint}')
    name = adjustment.name or adjustment.column
    hint = suggest_name(name, {name for source in matching_sources for name in source.cells})
    return PulcroError(f'The knowledge names a column "{name}" that no such source has. {hint}')


def _apply_adjustment(
    source: RawTable, adjustment: ColumnAdjustment, replay: bool
) -> tuple[RawTable, ColumnAdjustment]:
    name = _find_adjusted_column(adjustment, source)
    assert name is not None
    original, actions = source, []
    if adjustment.codes:
        source = with_edit(source, name, partial(decode_categories, codes=adjustment.codes))
        actions.append(f"its codes {format_names(adjustment.codes)} were decoded")
    if (adjustment.factor, adjustment.offset) != (1, 0):
        locale_format = detect_format(
            source.cells[name], infer_sample_types(original).columns[name]
        )
        decimal_separator = locale_format if isinstance(locale_format, str) else adjustment.decimal
        adjustment = adjustment.model_copy(update={"decimal": decimal_separator})
        if not replay:
            numbers = parse_source_numbers(source.cells[name], adjustment)
            codes = find_sentinels(name, numbers.drop_nulls().to_numpy(), check_zeros=False)
            adjustment = adjustment.model_copy(
                update={"missing_markers": (*adjustment.missing_markers, *codes)}
            )
        source = with_edit(source, name, partial(convert_units, adjustment=adjustment))
        shift = f" and shifted by {adjustment.offset:.6g}" * bool(adjustment.offset)
        actions.append(f"its numbers were multiplied by {adjustment.factor:.6g}{shift}")
    if not actions:
        return source, adjustment
    return log_rewrite(source, name, " and ".join(actions)), adjustment


def _harmonize_formats(
    sources: Sequence[RawTable], required_names: list[str]
) -> tuple[list[RawTable], list[str]]:
    """Reformat the columns whose decimal separator or day-month order differs between `sources`."""
    if not required_names and have_one_format(sources):
        return list(sources), []
    results, reformatted_names = list(sources), []
    column_names = {name for source in sources for name in source.cells}
    required_names = [match_name([name], column_names) or name for name in required_names]
    candidate_names = dict.fromkeys(required_names) | {
        name: None
        for source in sources
        for name, cells in source.cells.items()
        if len(sources) > 1 and may_depend_on_locale(cells)
    }
    schemas = [infer_sample_types(source).columns for source in sources] if candidate_names else []
    for name in candidate_names:
        columns = {i: schema[name] for i, schema in enumerate(schemas) if name in schema}
        formats = detect_formats(sources, name, columns)
        if len(set(formats.values())) < 2 and name not in required_names:
            continue
        reformatted_names.append(name)
        for index, locale_format in formats.items():
            source, column = results[index], columns[index]
            if isinstance(locale_format, str):
                edit, style = (
                    partial(to_decimal_point, decimal_separator=locale_format),
                    "a decimal point",
                )
            else:
                column = column if column.kind is ColumnKind.DATE else Column(kind=ColumnKind.DATE)
                column = column.model_copy(update={"day_first": locale_format})
                edit, style = partial(to_iso_dates, column=column), "dates in ISO form"
            results[index] = with_edit(source, name, edit)
            if locale_format != ".":  # that edit changes no value, and only prevents misparsing
                results[index] = log_rewrite(results[index], name, f"it was rewritten with {style}")
    return results, reformatted_names
