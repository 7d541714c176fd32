"""Fit the model on a table: first the values and the error channel, then the keys."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind, Role
from pulcro.core.table import IntArray, Table, encode_categories
from pulcro.methods.repair.cell_model.channel import Channel
from pulcro.methods.repair.cell_model.columns import (
    CodedColumn,
    is_modeled,
    locate_corrections,
)
from pulcro.methods.repair.cell_model.contexts import (
    MAX_KEYS,
    MAX_TRIED_KEYS,
    Agreement,
    GroupTable,
    Key,
    Votes,
    combine_codes,
    fit_exception_rate,
    measure_agreements,
    predict_lifts,
)
from pulcro.methods.repair.cell_model.edits import Edit, classify_edit
from pulcro.methods.repair.cell_model.evidence import (
    complete_candidates,
    mark_clusters,
    summarize_columns,
)
from pulcro.methods.repair.cell_model.posterior import NO_CONTEXT, Context, score_cells
from pulcro.methods.repair.cell_model.ranker import ColumnEvidence
from pulcro.methods.repair.cell_model.regression import NumberModel, fit_number_models
from pulcro.methods.repair.cell_model.row_order import ROW_ORDER, measure_row_order
from pulcro.methods.repair.cell_model.value_fitting import (
    MAX_KEY_COLUMNS,
    MIN_DIRTINESS,
    ValueFitter,
    estimate_dirtiness,
)

PROBE_SUSPECTS = 200  # per column, until the table shows signs of errors
SAMPLE_ROWS = 4000  # on which keys are chosen
MAX_LONE_EXCEPTION_RATE = 0.03
MIN_GAIN = 0.02  # in log-likelihood per cell, for one more key


@dataclass(frozen=True)
class TableFit:
    dirtiness: float  # the probability that the table has a process that corrupts cells
    channel: Channel
    shapes: dict[str, str | None]
    columns: dict[str, CodedColumn]
    agreements: dict[str, list[Agreement]]
    contexts: dict[str, Context]
    number_models: dict[str, NumberModel]
    candidates: dict[str, pl.DataFrame]  # with `POSTERIOR_SCHEMA`
    evidence: dict[str, ColumnEvidence]

    def get_context(self, name: str) -> Context:
        return self.contexts.get(name, NO_CONTEXT)


def list_key_names(train: Table) -> list[str]:
    return [
        name
        for name, column in train.columns.items()
        if column.role not in (Role.TARGET, Role.IGNORED) and is_modeled(train, name)
    ]


def estimate_typo_probabilities(train: Table, names: Sequence[str]) -> dict[str, dict[str, float]]:
    """Return, by column of `names`, the posterior probability that each suspect value is a typo."""
    fit = fit_table(train, names, locate_corrections(train, names))
    share = pl.sum("error_probability") / pl.first("value_count")
    return {
        name: dict(
            frame.filter("is_edit", ~pl.col("is_clustered"), ~pl.col("is_computed"))
            .group_by("value", maintain_order=True)
            .agg(share)
            .rows()
        )
        for name, frame in fit.candidates.items()
    }


def fit_table(train: Table, names: Sequence[str], corrections: pl.DataFrame) -> TableFit:
    """Fit the columns `names`. The target neither predicts other columns nor is predicted."""
    key_names = list_key_names(train)
    errors = corrections.drop_nulls().filter(pl.col("observed") != pl.col("value"))
    known_edits: dict[str, list[Edit]] = defaultdict(list)
    for name, observed, value in errors.select("column", "observed", "value").rows():
        known_edits[name] += filter(None, [classify_edit(observed, value)])
    fitter = ValueFitter(train, known_edits)
    text_names = [
        name for name in names if train[name].dtype == pl.String or name in train.unparsed
    ]
    fitter.fit_columns(text_names, PROBE_SUSPECTS)
    fitter.dirtiness = dirtiness = estimate_dirtiness(fitter, len(errors))
    is_dirty = dirtiness >= MIN_DIRTINESS
    if is_dirty:
        fitter.fit_columns(list(dict.fromkeys([*names, *key_names[:MAX_KEY_COLUMNS]])), None)
    columns = {name: fitter.code_column(name, dirtiness) for name in fitter.graphs}

    sample = np.random.default_rng(0).permutation(len(train))[:SAMPLE_ROWS]
    key_names = sorted(key_names, key=lambda name: name not in text_names)[:MAX_KEY_COLUMNS]
    sample_codes = {
        name: columns[name].resolved_codes[sample]
        if name in columns
        else encode_categories(train[name].gather(sample))
        for name in key_names
    }
    all_agreements = measure_agreements(sample_codes, key_names, is_dirty) if key_names else {}
    agreements = {
        name: _select_agreements(all_agreements.get(name, []), is_dirty, name in train.blanked_ids)
        for name in names
    }
    involved_names = {
        other: None
        for name, items in agreements.items()
        for item in items
        for other in (name, *item.key)
    }
    if involved_names.keys() - columns.keys():
        fitter.fit_columns(list({**columns, **involved_names}), PROBE_SUSPECTS, is_refit=False)
        columns = {name: fitter.code_column(name, dirtiness) for name in fitter.graphs}

    number_names = [
        name for name in key_names if name in columns and train[name].dtype.is_numeric()
    ]
    number_models = fit_number_models(train, number_names, is_dirty)
    contexts, posteriors = {}, {}
    for name in filter(columns.__contains__, names):
        is_quantity = train.columns[name].kind is ColumnKind.NUMBER
        values = columns[name].resolved_codes
        candidates = [
            (item, _prepare_votes(item.key, columns, values)) for item in agreements[name]
        ]
        if is_dirty and name in key_names:
            candidates += [
                (item, votes.take) for item, votes in measure_row_order(values, train.ids)
            ]
        contexts[name], votes = _fit_context(
            columns[name], candidates, sample, dirtiness, is_quantity
        )
        likelihoods = partial(fitter.channel.compute_likelihoods, name)
        is_outlier = number_models[name].is_outlier if name in number_models else False
        posteriors[name] = score_cells(
            columns[name], contexts[name], votes, likelihoods, is_dirty, is_outlier
        )
    posteriors = complete_candidates(posteriors, train, contexts, number_models)
    posteriors = {name: mark_clusters(frame, name, columns) for name, frame in posteriors.items()}
    evidence = summarize_columns(
        posteriors, train, columns, contexts, number_models, fitter.channel, dirtiness
    )
    return TableFit(
        dirtiness,
        fitter.channel,
        fitter.shapes,
        columns,
        all_agreements,
        contexts,
        number_models,
        posteriors,
        evidence,
    )


def _select_agreements(
    agreements: list[Agreement], is_dirty: bool, has_blanks: bool
) -> list[Agreement]:
    if not is_dirty:
        agreements = [item for item in agreements if item.kappa >= 0.9]
        if all(item.rate == 1 for item in agreements) and not has_blanks:
            return []
    ranked = sorted(
        agreements,
        key=lambda item: -((item.kappa - 0.15 * (len(item.key) - 1)) ** 2) * item.coverage**0.5,
    )
    singles = [item for item in ranked if len(item.key) == 1][:MAX_TRIED_KEYS]
    pairs = [item for item in ranked if len(item.key) == 2][:3]
    return [item for item in ranked if item in singles or item in pairs]


def _prepare_votes(
    key: Key, columns: Mapping[str, CodedColumn], values: IntArray
) -> Callable[[IntArray], Votes]:
    """Return a function from positions to the votes on `values` of the other rows with `key`."""
    groups = combine_codes([columns[name].resolved_codes for name in key])
    weights = np.ones(len(values))
    table = GroupTable.from_rows(groups, values, weights)
    return lambda rows: table.gather_votes(groups[rows], values[rows], weights[rows])


def _fit_context(
    column: CodedColumn,
    candidates: Sequence[tuple[Agreement, Callable[[IntArray], Votes]]],
    sample: IntArray,
    dirtiness: float,
    is_quantity: bool,
) -> tuple[Context, list[Votes]]:
    """Select keys greedily by their leave-one-out likelihood on the rows in `sample`."""
    values = column.resolved_codes
    sample = sample[values[sample] >= 0][: SAMPLE_ROWS // 2]
    keys: list[Key] = []
    concentrations: list[float] = []
    gatherers = []
    sample_votes: list[Votes] = []
    exception_rate, gain = 0.0, 0.0
    for agreement, gather_votes in candidates if len(sample) else ():
        if len(keys) == MAX_KEYS and agreement.key != ROW_ORDER:
            continue
        votes = gather_votes(sample)
        concentration = votes.fit_concentration(values[sample], column.priors)
        _, lifts = predict_lifts(
            [*sample_votes, votes],
            [*concentrations, concentration],
            values[sample, None],
            column.priors,
        )
        rate, trial_gain = fit_exception_rate(lifts[:, 0])
        # A near-exact key that adds nothing on average still tells which of two cells is wrong.
        is_witness = agreement.kappa > 0.85 or agreement.key == ROW_ORDER
        if trial_gain > gain + (-MIN_GAIN if is_witness and keys else MIN_GAIN):
            keys.append(agreement.key)
            concentrations.append(concentration)
            gatherers.append(gather_votes)
            sample_votes.append(votes)
            exception_rate, gain = rate, trial_gain
    if not keys:
        return NO_CONTEXT, []
    # The exceptions to a loose key are mostly real, above all those of a quantity.
    kappa = max(item.kappa for item, _ in candidates if item.key in keys)
    is_loose = is_quantity or set(keys) == {ROW_ORDER}
    strictness = np.interp(kappa, [0.7 if is_loose else 0.3, 0.85], [0.1, 1])
    # Without other errors, only a rare exception to a rule that several keys share is likely one.
    is_rare = exception_rate <= MAX_LONE_EXCEPTION_RATE and not is_quantity
    # Keys predict a column of a few classes well without determining it.
    is_rule = len(keys) > 1 and kappa >= 0.97 and len(np.unique(values[sample])) > 10
    lone_share = (0.75 if is_rule else 0.48) if is_rare else 0.3
    error_share = float(strictness * (dirtiness + (1 - dirtiness) * lone_share))
    context = Context(keys, concentrations, exception_rate, error_share, float(kappa))
    return context, [gather_votes(np.arange(len(values))) for gather_votes in gatherers]
