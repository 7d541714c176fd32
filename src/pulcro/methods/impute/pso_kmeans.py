"""Imputation by particle swarm optimization within the K-means clusters of a row's concept."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from math import ceil, sqrt
from typing import Annotated, Self

import numpy as np
import polars as pl
from pydantic import Field

from pulcro.core.columns import NUMBERS
from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.steps import RandomizedStep
from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray, IntArray, Table, encode_categories
from pulcro.methods.impute.array_serialization import decode_array, encode_array
from pulcro.methods.impute.base import Imputer, fill_missing
from pulcro.methods.impute.concepts import ConceptHierarchy
from pulcro.runtime.parallel import map_chunks
lazy from pulcro.kernels.pso import fit_kmeans, run_swarm

_MAX_ROWS = 5_000  # per concept, for K-means
_MAX_CONCEPTS = 2_000  # per hierarchy level; smaller concepts use their parent's rows
_KMEANS_ITERATIONS = 50
# in ranges, so that an extreme cell does not dominate the particles' fitness
_MAX_NORMALIZED_VALUE = 1e3


@dataclass(frozen=True)
class ClusterModel:
    """One context's clusters. The matrix rows are the minima, maxima and normalized centroids."""

    width: int
    serialized_matrix: Annotated[str, stored_as("lines")]

    def __post_init__(self) -> None:
        # The kernels do no bounds checks, so validate the arrays of a loaded recipe here.
        if self.width < 1 or len(self._matrix) < 3 or (self._matrix[0] > self._matrix[1]).any():
            raise ValueError("a context's clusters are invalid")

    @cached_property
    def _matrix(self) -> FloatArray:
        return decode_array(self.serialized_matrix, "<f8").reshape(-1, self.width)

    @property
    def centroids(self) -> FloatArray:
        return self._matrix[2:]

    @classmethod
    def fit(
        cls, cells: FloatArray, max_clusters: int, default_row: FloatArray, rng: np.random.Generator
    ) -> Self:
        """Fit K-means to `cells`. `default_row` supplies the columns that are entirely missing."""
        cells = np.where(np.isnan(cells).all(axis=0), default_row, cells)
        bounds = np.array([np.nanmin(cells, axis=0), np.nanmax(cells, axis=0)])
        normalized = _normalize_to_bounds(cells, bounds)
        cluster_count = min(max_clusters, ceil(sqrt(len(cells) / 2)))
        centroids = np.tile(np.nanmean(normalized, axis=0), (cluster_count, 1))
        if len(normalized) > _MAX_ROWS:
            normalized = normalized[rng.choice(len(normalized), _MAX_ROWS, replace=False)]
        buffers = np.empty((2, *centroids.shape)), np.empty(len(normalized))
        fit_kmeans(normalized, rng.random(cluster_count), _KMEANS_ITERATIONS, centroids, *buffers)
        return cls(cells.shape[1], encode_array(np.vstack([bounds, centroids]), "<f8"))

    def normalize_cells(self, cells: FloatArray) -> FloatArray:
        return _normalize_to_bounds(cells, self._matrix[:2])

    def denormalize_cells(self, normalized: FloatArray) -> FloatArray:
        low, high = self._matrix[:2]
        normalized = normalized.clip(0, 1)
        return np.asarray(np.clip(low * (1 - normalized) + high * normalized, low, high))


def _normalize_to_bounds(cells: FloatArray, bounds: FloatArray) -> FloatArray:
    low, high = bounds / 2  # halved, so that no range overflows
    with np.errstate(over="ignore"):
        normalized = (cells / 2 - low) / np.where(high > low, high - low, np.inf)
    return np.ascontiguousarray(normalized.clip(-_MAX_NORMALIZED_VALUE, _MAX_NORMALIZED_VALUE))


@dataclass(frozen=True)
class PsoKmeansState:
    names: list[str] = field(default_factory=list)
    integer_columns: Annotated[list[str], stored_as("whole")] = field(default_factory=list)
    concepts: ConceptHierarchy = field(default_factory=ConceptHierarchy)
    # by hierarchy level, then concept
    clusters_by_concept: Annotated[dict[str, dict[str, ClusterModel]], stored_as("within")] = field(
        default_factory=dict
    )
    global_clusters: Annotated[ClusterModel | None, stored_as("everywhere")] = None

    def __post_init__(self) -> None:
        if any(clusters.width != len(self.names) for _, clusters in self.contexts):
            raise ValueError("a context's clusters do not match its columns")
        if list(self.clusters_by_concept) != self.concepts.levels:
            raise ValueError("the contexts do not match their concepts")

    @cached_property
    def contexts(self) -> list[tuple[str, ClusterModel]]:
        """Every context, narrowest first, with a description of its rows."""
        concept_contexts = [
            (f"the training rows with {level} = {concept}", clusters)
            for level, concepts in self.clusters_by_concept.items()
            for concept, clusters in concepts.items()
        ]
        return concept_contexts + (
            [("all training rows", self.global_clusters)] if self.global_clusters else []
        )

    def find_context_indices(self, rows: Table) -> IntArray:
        """Return the index in `contexts` of each row's narrowest context."""
        start = len(self.contexts) - 1
        indices = np.full(len(rows), start)
        for level, cells in reversed(self.concepts.resolve_concepts(rows).items()):
            start -= len(self.clusters_by_concept[level])
            concept_indices = encode_categories(
                cells, pl.Series(list(self.clusters_by_concept[level]), dtype=pl.String)
            )
            indices = np.where(concept_indices >= 0, start + concept_indices, indices)
        return indices


@register_method("impute.pso_kmeans", approach="Swarm")
class PsoKmeansImputer(RandomizedStep, Imputer[PsoKmeansState]):
    """Impute numbers by a particle swarm with a K-means fitness (a reconstruction of Kamkhad 2020).

    The swarm converges to the nearest centroid among the rows of the same declared concept, so any
    gain comes from that context. Avoid it where accuracy matters most: `impute.best` has lower
    error.

    >>> import polars as pl
    >>> from pulcro import steps
    >>> X = pl.DataFrame({"heat": [20, 35] * 10, "rain": [None, 300] + [40, 300] * 9})
    >>> steps.ImputePsoKmeans().fit_transform(X).row(0)
    (20, 40)
    """

    accepted_kinds = NUMBERS
    stores_rows = True  # a cluster may be one row
    cost = Cost(1000)
    faster_method = "impute.best"

    context: Annotated[
        bool, Field(description="Search among the rows of the same concept, if any are declared")
    ] = True
    least_rows: Annotated[
        int, Field(ge=1, description="Minimum rows per concept; a smaller one uses its parent")
    ] = 10
    clusters: Annotated[int, Field(ge=1, le=100, description="Maximum clusters per context")] = 8
    particles: Annotated[int, Field(ge=1, le=500, description="The size of the swarm")] = 30
    steps: Annotated[int, Field(ge=1, le=1000, description="Iterations of the swarm")] = 100
    w: Annotated[float, Field(ge=0, le=1, description="Inertia")] = 0.729
    c1: Annotated[float, Field(ge=0, le=4, description="Cognitive coefficient")] = 1.494
    c2: Annotated[float, Field(ge=0, le=4, description="Social coefficient")] = 1.494

    def estimate_seconds(self, row_count: float, column_count: int) -> float:
        cost_factor = self.particles * self.steps * (self.clusters + 4) / 36_000
        return super().estimate_seconds(row_count, column_count) * cost_factor

    def fit(self, train: Table) -> PsoKmeansState:
        names = list(dict.fromkeys([*train.get_feature_names(NUMBERS), *self.columns]))
        cells = train.to_matrix(names)
        for name, column in zip(names, cells.T, strict=True):
            column_knowledge = train.knowledge.get_column(name)
            low = -np.inf if column_knowledge.minimum is None else column_knowledge.minimum
            high = np.inf if column_knowledge.maximum is None else column_knowledge.maximum
            column[(column < low) | (column > high)] = np.nan
        has_values = ~np.isnan(cells).all(axis=0)
        if not has_values.any():
            return PsoKmeansState()
        names = np.array(names, object)[has_values].tolist()
        cells, rng = cells[:, has_values], self.make_rng()
        global_clusters = ClusterModel.fit(cells, self.clusters, cells[0], rng)
        mean_row = global_clusters.denormalize_cells(
            np.nanmean(global_clusters.normalize_cells(cells), axis=0)
        )
        concepts = ConceptHierarchy.from_knowledge(train) if self.context else ConceptHierarchy()
        is_empty_row = pl.Series(np.isfinite(cells).sum(axis=1) == 0)
        clusters_by_concept = {
            level: {
                concept: ClusterModel.fit(cells[rows], self.clusters, mean_row, rng)
                for concept, rows in self._group_rows_by_concept(text.set(is_empty_row, None))
            }
            for level, text in concepts.resolve_concepts(train).items()
        }
        integer_columns = [name for name in names if self.should_round(train[name])]
        return PsoKmeansState(
            names, integer_columns, concepts, clusters_by_concept, global_clusters
        )

    def _group_rows_by_concept(self, concepts: pl.Series) -> Iterator[tuple[str, IntArray]]:
        rows = concepts.to_frame("concept").with_row_index("rows").drop_nulls()
        groups = (
            rows.group_by("concept").agg("rows", pl.len()).filter(pl.col("len") >= self.least_rows)
        )
        largest_groups = groups.sort("len", "concept", descending=True).head(_MAX_CONCEPTS)
        return zip(
            largest_groups["concept"],
            (row_indices.to_numpy() for row_indices in largest_groups["rows"]),
            strict=True,
        )

    def transform(self, model: PsoKmeansState, rows: Table, /) -> Table:
        requested_names = [
            name for name in model.names if name in self.columns and name in rows.columns
        ]
        incomplete_rows = np.flatnonzero(rows.count_missing(requested_names))
        if not (len(incomplete_rows) and model.global_clusters):
            return rows
        query_rows = rows.take(incomplete_rows)
        cells = np.full((len(query_rows), len(model.names)), np.nan)
        available_indices = [
            index for index, name in enumerate(model.names) if name in rows.columns
        ]
        cells[:, available_indices] = query_rows.to_matrix(
            model.names[index] for index in available_indices
        )
        draws = self.make_rng().random(
            (np.isnan(cells).sum(1).max(), self.steps + 1, 2, self.particles)
        )
        context_indices = model.find_context_indices(query_rows)
        order = context_indices.argsort(kind="stable")

        def search_chunk(start: int, stop: int) -> None:
            chunk = order[start:stop]
            for members in np.split(chunk, np.flatnonzero(np.diff(context_indices[chunk])) + 1):
                clusters = model.contexts[context_indices[members[0]]][1]
                cells[members] = self._run_swarm(cells[members], clusters, draws)

        map_chunks(search_chunk, len(order), cost=draws.size * self.clusters / 2)
        gather_indices = pl.Series(
            np.searchsorted(incomplete_rows, np.arange(len(rows))).clip(
                max=len(incomplete_rows) - 1
            )
        )
        imputed_values = {
            name: pl.Series(
                column.round() + 0.0 if name in model.integer_columns else column
            ).gather(gather_indices)
            for name, column in zip(model.names, cells.T, strict=True)
            if name in requested_names and rows[name].has_nulls()
        }
        return fill_missing(rows, imputed_values)

    def _run_swarm(
        self, cells: FloatArray, clusters: ClusterModel, draws: FloatArray
    ) -> FloatArray:
        normalized, centroids = clusters.normalize_cells(cells), clusters.centroids
        buffers = (
            np.empty(len(draws), np.int64),
            np.empty(len(centroids)),
            np.empty((3, len(draws), self.particles)),
            np.empty((3, self.particles)),
        )
        run_swarm(
            normalized, centroids, draws, np.array([self.w, self.c1, self.c2], float), *buffers
        )
        return clusters.denormalize_cells(normalized)

    def explain_change(self, model: PsoKmeansState, name: str, rows: Table, /) -> pl.Series:
        reasons = [
            f"Filled from the nearest cluster among {description}."
            for description, _ in model.contexts
        ]
        return pl.Series(reasons).gather(model.find_context_indices(rows))
