"""A dataset and its analysis, as the client holds them while the rows stay on disk."""

from dataclasses import dataclass, fields, replace
from typing import Self, override

from pulcro.distributed.context import ClusterContext
from pulcro.distributed.initial_repairs import RepairedPartitions
from pulcro.distributed.split_groups import FittingSample
from pulcro.pipeline.analysis import DatasetAnalysis
from pulcro.pipeline.dataset import Dataset


@dataclass(frozen=True, kw_only=True)
class PartitionedDataset(Dataset):
    """A dataset whose raw table has the schema but no rows."""

    context: ClusterContext


@dataclass(frozen=True, kw_only=True)
class SampleAnalysis(DatasetAnalysis):
    """The analysis of the sample on which steps are selected and fitted."""

    context: ClusterContext
    partitions: RepairedPartitions
    sample: FittingSample

    @classmethod
    def from_sample(
        cls, context: ClusterContext, partitions: RepairedPartitions, sample: FittingSample
    ) -> Self:
        rows = sample.rows.to_table()
        analysis = partitions.analyzer(
            rows if rows.target else replace(rows, split_constraints=None)
        )
        values = {field.name: getattr(analysis, field.name) for field in fields(analysis)}
        return cls(**values, context=context, partitions=partitions, sample=sample)

    @property
    @override
    def unlabeled_count(self) -> int:
        return self.partitions.missing_counts[self.table.target or ""]
