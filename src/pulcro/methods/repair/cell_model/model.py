"""The whole model of a table's cell errors: fitting it, and scoring training rows and new rows."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import polars as pl
from pydantic import BaseModel, PrivateAttr

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.documents import FailFastMixin
from pulcro.core.findings import IssueKind
from pulcro.core.privacy import MIN_SHARED_ROWS
from pulcro.core.table import IntArray, Table
from pulcro.methods.repair.cell_model.adaptation import adapt_evidence
from pulcro.methods.repair.cell_model.channel import Channel
from pulcro.methods.repair.cell_model.columns import (
    CodedColumn,
    format_cells,
    is_modeled,
    locate_corrections,
)
from pulcro.methods.repair.cell_model.corrections import (
    FactorRule,
    Offsets,
    TextRule,
    add_patterns,
    apply_offsets,
    learn_offsets,
    learn_rules,
)
from pulcro.methods.repair.cell_model.evidence import complete_candidates
from pulcro.methods.repair.cell_model.fitting import TableFit, fit_table, list_key_names
from pulcro.methods.repair.cell_model.posterior import Context, score_cells
from pulcro.methods.repair.cell_model.ranker import rank_candidates
from pulcro.methods.repair.cell_model.relations import RelationModel, fit_relations
from pulcro.methods.repair.cell_model.row_order import ROW_ORDER
from pulcro.methods.repair.cell_model.sequences import find_sequence_breaks
from pulcro.methods.repair.cell_model.sources import SourceModel, fit_sources
from pulcro.methods.repair.cell_model.stored import StoredColumn, join_key
from pulcro.methods.repair.cell_model.suggestions import (
    SUGGESTIONS_SCHEMA,
    explain_posteriors,
    make_suggestions,
    merge_suggestions,
)
from pulcro.methods.repair.cell_model.swaps import Swap, fit_swaps
from pulcro.methods.repair.cell_model.value_fitting import MIN_DIRTINESS
from pulcro.runtime.workers import map_columns

MAX_FIT_ROWS = 100_000  # the other training rows are scored as new rows
_UNSTORED_ROLES = (Role.IDENTIFIER, Role.GROUP)


class CellModel(FailFastMixin, BaseModel):
    """A recipe stores the fields, which hold no rare text. The training rows' results need more."""

    names: list[str]  # the columns that get suggestions
    dirtiness: float
    channel: Channel
    columns: dict[str, StoredColumn]
    relations: RelationModel | None = None
    sources: SourceModel | None = None
    swaps: list[Swap] = []
    rules: dict[str, list[TextRule | FactorRule]] = {}
    offsets: Offsets = {}
    declared_values: dict[str, tuple[str, ...]] = {}  # valid by the knowledge file, so no typos
    excluded_kinds: list[tuple[str, str]] = []  # each a column and a finding kind

    _train_ids: IntArray = PrivateAttr(default_factory=lambda: np.empty(0, np.int64))
    _training_suggestions: pl.DataFrame = PrivateAttr(default_factory=SUGGESTIONS_SCHEMA.to_frame)

    @classmethod
    def fit(cls, train: Table, names: Sequence[str]) -> CellModel:
        """Fit the columns `names`. The target neither predicts other columns nor is predicted."""
        names = [name for name in names if is_modeled(train, name)]
        key_names = list_key_names(train)
        positions = _sample_positions(train)
        sample = train if len(positions) == len(train) else train.take(positions)
        corrections = locate_corrections(sample, names)
        fit = fit_table(sample, names, corrections)
        fit = replace(fit, evidence=adapt_evidence(fit.candidates, fit.evidence, corrections))
        swappable_names = [
            name
            for name in names
            if name in key_names and (sample[name].dtype == pl.String or name in sample.unparsed)
        ]
        model = cls(
            names=names,
            declared_values={
                name: values
                for name in names
                if (values := train.knowledge.get_column(name).categories)
            },
            dirtiness=fit.dirtiness,
            channel=fit.channel,
            columns=_store_columns(fit, sample),
            relations=fit_relations(sample, sample.get_feature_names(), fit.dirtiness),
            sources=fit_sources(sample, fit.agreements, corrections),
            swaps=fit_swaps(fit.columns, swappable_names) if fit.dirtiness >= MIN_DIRTINESS else [],
        )
        model._learn_rules(sample, corrections)
        posteriors = {
            name: rank_candidates(frame, fit.evidence[name])
            for name, frame in fit.candidates.items()
        }
        suggestions = model._merge_evidence(sample, fit.columns, posteriors, fit.contexts)
        if fit.dirtiness >= MIN_DIRTINESS:
            breaks = [
                make_suggestions(frame, sample, name, IssueKind.INCONSISTENT)
                for name in filter(key_names.__contains__, names)
                for frame in find_sequence_breaks(sample, name, fit.dirtiness)
            ]
            suggestions = merge_suggestions([suggestions, *breaks])
        model._learn_offsets(suggestions, corrections)
        suggestions = model._apply_offsets(suggestions)
        model._drop_rare_text(sample)
        if sample is not train:
            others = np.setdiff1d(np.arange(len(train)), positions, assume_unique=True)
            parts = (suggestions, positions), (model.score_rows(train.take_lazily(others)), others)
            suggestions = pl.concat(
                frame.with_columns(position=indices[frame["position"].to_numpy()])
                for frame, indices in parts
            )
        model._train_ids, model._training_suggestions = train.ids, suggestions
        return model

    def score_rows(self, rows: Table) -> pl.DataFrame:
        """Return the suggestions for `rows`, with `SUGGESTIONS_SCHEMA`."""
        if rows.ids is self._train_ids:
            return self._training_suggestions
        is_dirty = self.dirtiness >= MIN_DIRTINESS
        columns = map_columns(
            lambda name: self.columns[name].code_cells(rows, name, self.channel, is_dirty),
            filter(rows.columns.__contains__, self.columns),
            len(rows),
        )
        posteriors, contexts, number_models = {}, {}, {}
        for name in filter(columns.__contains__, self.names):
            stored, no_groups = self.columns[name], pl.Series(dtype=pl.String).clear(len(rows))
            votes = [
                entries.gather_votes(
                    join_key(key, columns) if columns.keys() >= set(key) else no_groups
                )
                for key, entries in zip(stored.context.keys, stored.entries, strict=True)
            ]
            likelihoods = partial(self.channel.compute_likelihoods, name)
            posteriors[name] = score_cells(
                columns[name], stored.context, votes, likelihoods, is_dirty
            )
            contexts[name] = stored.context
            if number_model := stored.make_number_model(rows[name]):
                number_models[name] = number_model
        posteriors = {
            name: rank_candidates(frame, self.columns[name].evidence)
            for name, frame in complete_candidates(
                posteriors, rows, contexts, number_models
            ).items()
        }
        return self._apply_offsets(self._merge_evidence(rows, columns, posteriors, contexts))

    def look_up_cells(self, rows: Table, name: str) -> pl.DataFrame:
        """Return one suggestion for each of `rows`, which may be any training or new rows."""
        cells = pl.DataFrame({"row": rows.ids, "value": rows.get_strings(name)})
        known = self._training_suggestions.filter(column=name)
        known = known.with_columns(row=self._train_ids[known["position"].to_numpy()])
        found = cells.join(known, ["row", "value"], "left", nulls_equal=True, maintain_order="left")
        if not found["reason"].has_nulls():
            return found
        scored = self.score_rows(rows).filter(column=name)
        found = found.with_columns(position=pl.int_range(pl.len()))
        return found.update(scored.select("position", "kind", "reason"), on="position")

    def _merge_evidence(
        self,
        rows: Table,
        columns: Mapping[str, CodedColumn],
        posteriors: Mapping[str, pl.DataFrame],
        contexts: Mapping[str, Context],
    ) -> pl.DataFrame:
        # The vote among sources already weighs every other row of the entity.
        sources = self.sources if self.sources and self.sources.entity in rows.columns else None
        voted_names = [name for name in (sources.truths if sources else ()) if name in rows.columns]
        posteriors = {name: item for name, item in posteriors.items() if name not in voted_names}
        frames = [*explain_posteriors(posteriors, contexts, rows), *self._apply_rules(rows)]
        conflicts = [(name, sources.find_conflicts(rows, name)) for name in voted_names if sources]
        conflicts += self.relations.find_violations(rows) if self.relations else ()
        conflicts += [cells for swap in self.swaps for cells in swap.find_cells(columns)]
        frames += [
            make_suggestions(frame, rows, name, IssueKind.INCONSISTENT) for name, frame in conflicts
        ]
        return merge_suggestions(frames).filter(pl.col("column").is_in(self.names))

    def _learn_rules(self, train: Table, corrections: pl.DataFrame) -> None:
        examples = corrections.drop_nulls("observed")
        for (name,), group in examples.group_by("column", maintain_order=True):
            cells = format_cells(train, name)
            counts = dict(cells.rename("value").value_counts().rows())
            unchanged = cells.gather(np.setdiff1d(corrections["position"], group["position"]))
            if rules := learn_rules(group.select("observed", "value").rows(), counts, unchanged):
                self.rules[name] = rules

    def _apply_rules(self, rows: Table) -> Iterator[pl.DataFrame]:
        for name in filter(rows.columns.__contains__, self.rules):
            cells = format_cells(rows, name)
            for rule in self.rules[name]:
                is_match, values = rule.rewrite_cells(cells)
                frame = pl.DataFrame({"suggestion": values}).with_row_index("position")
                frame = frame.filter(is_match).with_columns(
                    score=rule.probability,
                    reason=pl.lit(f"The user corrected a similar cell {rule.describe_change()}."),
                )
                suggestions = make_suggestions(frame, rows, name, IssueKind.INVALID)
                is_usable = pl.col("has_suggestion") | pl.col("suggestion").is_null()
                yield suggestions.filter(is_usable).with_columns(has_suggestion=True)

    def _learn_offsets(self, suggestions: pl.DataFrame, corrections: pl.DataFrame) -> None:
        outcomes = suggestions.filter("has_suggestion").join(
            corrections.select("position", "column", "correct"),
            on=["position", "column"],
            maintain_order="left",
        )
        if len(outcomes):
            is_correct = pl.col("suggestion").eq_missing(pl.col("correct"))
            self.offsets = learn_offsets(add_patterns(outcomes).with_columns(is_correct=is_correct))

    def _apply_offsets(self, suggestions: pl.DataFrame) -> pl.DataFrame:
        if not self.offsets:
            return suggestions
        offered = apply_offsets(add_patterns(suggestions.filter("has_suggestion")), self.offsets)
        offered = offered.filter(pl.col("score") >= 0.1).select(SUGGESTIONS_SCHEMA.names())
        return merge_suggestions([offered, suggestions.filter(~pl.col("has_suggestion"))])

    def _drop_rare_text(self, train: Table) -> None:
        """Remove what only the training rows may use: text that few of them share."""

        def is_shared(name: str, text: str | None) -> bool:
            cells = format_cells(train, name)
            return not text or cells.str.contains(text, literal=True).sum() >= MIN_SHARED_ROWS

        self.rules = {
            name: [
                rule
                for rule in rules
                if isinstance(rule, FactorRule)
                or (is_shared(name, rule.text) and is_shared(name, rule.replacement))
            ]
            for name, rules in self.rules.items()
        }
        self.offsets = {
            name: {
                key: offset
                for key, offset in items.items()
                if " → " not in key or all(is_shared(name, text) for text in key.split(" → "))
            }
            for name, items in self.offsets.items()
        }
        if self.sources:
            is_private = train.columns[self.sources.entity].role in _UNSTORED_ROLES
            self.sources = None if is_private else self.sources.drop_rare_values()


def _sample_positions(train: Table) -> IntArray:
    """Return the positions of the rows to fit on, which include all corrected rows."""
    if len(train) <= MAX_FIT_ROWS:
        return np.arange(len(train))
    is_sampled = np.random.default_rng(0).random(len(train)) < MAX_FIT_ROWS / len(train)
    if train.corrections is not None:
        is_sampled |= np.isin(train.ids, train.corrections["row"].to_numpy())
    return np.flatnonzero(is_sampled)


def _store_columns(fit: TableFit, train: Table) -> dict[str, StoredColumn]:
    def is_storable(name: str) -> bool:
        column = train.columns[name]
        return column.role not in _UNSTORED_ROLES and column.kind is not ColumnKind.TEXT

    stored = {}
    for name in filter(is_storable, fit.columns):
        context = fit.get_context(name)
        indices = [
            index
            for index, key in enumerate(context.keys)
            if key != ROW_ORDER and all(map(is_storable, key))
        ]
        context = replace(
            context,
            keys=[context.keys[index] for index in indices],
            concentrations=[context.concentrations[index] for index in indices],
        )
        is_number = train.columns[name].kind is ColumnKind.NUMBER
        column = StoredColumn.from_fit(name, fit.columns, context, fit.shapes[name], is_number)
        if column.counts:
            scale = fit.number_models[name].scale if name in fit.number_models else None
            stored[name] = replace(column, evidence=fit.evidence.get(name), scale=scale)
    return stored
