"""Infer column types and roles from a sample."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl

from pulcro.core.columns import Role
from pulcro.core.table import IntArray, Mask
from pulcro.diagnosis.dependence import Dependence
from pulcro.diagnosis.dependence.entity_keys import find_entity_keys
from pulcro.diagnosis.roles import MAX_CLASSES
from pulcro.distributed.context import ClusterContext
from pulcro.distributed.hashing import hash_to_uniform, hash_values
from pulcro.distributed.partitions import Partition, PartitionReader
from pulcro.distributed.sampling import ClassCounts, compute_class_probabilities, count_labels
from pulcro.errors import PulcroError
from pulcro.knowledge.name_matching import match_name
from pulcro.pipeline.analysis import DatasetAnalysis, analyze_dataset, report_dependence
from pulcro.pipeline.options import Options
from pulcro.runtime.notices import collect_notices, emit_notice
from pulcro.runtime.progress import report_progress
from pulcro.tables.raw_table import RawTable

MAX_PROBED_IDENTIFIERS = 3
PROBE_FRACTION = 0.25  # The size of a probe, as a fraction of the sample size.
_ANALYSIS_SALT, _ENTITY_SALT = 1, 2

RowSelector = Callable[[RawTable, IntArray], Mask]


def analyze_sample(context: ClusterContext, options: Options) -> DatasetAnalysis:
    if not context.source.row_count:
        # Raises the error for an empty table.
        return analyze_dataset(context.source.schema, options)
    report_progress("Drawing a sample")
    target = match_name([options.target], context.source.schema.cells) if options.target else None
    class_counts = (
        _count_target_classes(context, target) if target and context.sample_fraction < 1 else None
    )
    sample = draw_random_sample(context, target, class_counts)
    with collect_notices() as notices:
        analysis = analyze_dataset(sample, options)
    is_constrained = analysis.dependence or any(
        map(analysis.table.get_columns_by_role, (Role.GROUP, Role.TIME))
    )
    needs_probes = context.sample_fraction < 1 and analysis.table.target and not is_constrained
    if needs_probes and (dependence := _probe_dependence(context, analysis)):
        with collect_notices() as notices:
            analysis = _analyze_with_dependence(sample, options, dependence)
    for text in notices:
        emit_notice(text)
    return analysis


def _analyze_with_dependence(
    sample: RawTable, options: Options, dependence: Dependence
) -> DatasetAnalysis:
    if dependence.group_pattern or dependence.key_columns:
        return analyze_dataset(sample, options, dependence)
    # As an option, so that the column is not taken for an identifier in the sparse sample.
    updated_options = options.model_copy(update={dependence.role.value: dependence.column})
    analysis = replace(analyze_dataset(sample, updated_options), options=options)
    report_dependence(dependence)
    return analysis


def draw_random_sample(
    context: ClusterContext, target: str | None = None, class_counts: ClassCounts | None = None
) -> RawTable:
    """Sample uniformly. With a `target`, oversample the classes that are rare in `class_counts`."""
    fraction, sample_size, seed = context.sample_fraction, context.sample_size, context.seed

    def select_rows(rows: RawTable, ids: IntArray) -> Mask:
        probabilities = (
            compute_class_probabilities(rows.cells[target], class_counts, sample_size)
            if target and class_counts
            else 0
        )
        return np.asarray(
            hash_to_uniform(ids, seed, _ANALYSIS_SALT) < np.maximum(fraction, probabilities)
        )

    return _draw_sample(context, select_rows)


def _probe_dependence(context: ClusterContext, analysis: DatasetAnalysis) -> Dependence | None:
    for probe in _draw_probes(context, analysis):
        # The probe may contain only one class.
        with collect_notices(), suppress(PulcroError):
            if dependence := analyze_dataset(probe, analysis.options).dependence:
                return dependence
    return None


def _draw_probes(context: ClusterContext, analysis: DatasetAnalysis) -> Iterator[RawTable]:
    """Yield samples that keep related rows together, since uniform sampling hides dependence."""
    report_progress("Checking for dependent rows")
    row_count = int(PROBE_FRACTION * context.sample_size)
    first_partitions = [
        partition for partition in context.source.partitions if partition.row_offset < row_count
    ]
    yield _draw_sample(context, lambda _, ids: ids < row_count, first_partitions)

    if analysis.options.group is not None:
        return
    identifiers = [
        name
        for name in analysis.identifiers
        if analysis.table.get_strings(name).n_unique() > len(analysis.table) / 10
    ]
    keys = [Dependence(Role.GROUP, name, "") for name in identifiers[:MAX_PROBED_IDENTIFIERS]]
    keys += find_entity_keys(analysis.repaired_table, context.sample_fraction)
    for key in keys:
        fraction = PROBE_FRACTION * context.sample_fraction
        probe = _draw_sample(context, partial(_select_entities, fraction, context.seed, key))
        if key.extract_keys(probe.cells).n_unique() < 0.95 * probe.row_count:
            yield probe


def _count_target_classes(context: ClusterContext, target: str) -> ClassCounts:
    """Count the raw labels. The result is empty if there are too many to be classes."""
    class_counts: ClassCounts = Counter()
    for partition_counts in context.workers.stream_tasks(
        _count_partition_labels, context.source.partitions, context.source.reader, target
    ):
        if (
            partition_counts is None
            or len(class_counts := class_counts + partition_counts) > MAX_CLASSES
        ):
            return Counter()
    return class_counts


def _count_partition_labels(
    partition: Partition, reader: PartitionReader, target: str
) -> ClassCounts | None:
    labels = reader(partition).cells[target]
    return count_labels(labels) if labels.n_unique() <= MAX_CLASSES else None


def _select_entities(
    fraction: float, seed: int, key: Dependence, rows: RawTable, ids: IntArray
) -> Mask:
    values = key.extract_keys(rows.cells)
    is_selected = hash_to_uniform(hash_values(values), seed, _ENTITY_SALT) < fraction
    return np.asarray(is_selected & values.is_not_null().to_numpy())


def _draw_sample(
    context: ClusterContext, select_rows: RowSelector, partitions: Sequence[Partition] = ()
) -> RawTable:
    frames = context.workers.map_tasks(
        _sample_partition,
        partitions or context.source.partitions,
        context.source.reader,
        select_rows,
    )
    schema, rows = context.source.schema, pl.concat(frames, how="vertical_relaxed", rechunk=True)
    cells = {name: values.rename("") for name, values in zip(schema.cells, rows, strict=True)}
    return replace(schema, cells=cells, file_row_counts={})


def _sample_partition(
    partition: Partition, reader: PartitionReader, select_rows: RowSelector
) -> pl.DataFrame:
    raw_table = reader(partition)
    indices = np.flatnonzero(
        select_rows(raw_table, partition.row_offset + np.arange(raw_table.row_count))
    )
    return pl.DataFrame(
        {str(index): values[indices] for index, values in enumerate(raw_table.cells.values())}
    )
