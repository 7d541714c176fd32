"""The leak audit: cheap screens name suspects, and models with and without each decide."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from itertools import islice

import numpy as np
import polars as pl

from pulcro.core.columns import ColumnKind
from pulcro.core.table import FloatArray, IntArray, Table
from pulcro.diagnosis.leaks import Leak, find_leaks
from pulcro.diagnosis.leaks.dominant_columns import rank_columns, screen_dominant_columns
from pulcro.diagnosis.leaks.pure_values import screen_pure_values
from pulcro.diagnosis.leaks.screening import SourceSuspects, draw_sample
from pulcro.diagnosis.leaks.suspect import DominantColumn, PureValue, Suspect, TargetShift
from pulcro.errors import format_names
from pulcro.evaluation import cross_validation
from pulcro.evaluation.evaluator import Evaluator
from pulcro.evaluation.models import BOOSTING

_MAX_MODEL_COLUMNS = 20
_MAX_SUSPECTS = 3  # of each screen, to bound the number of model fits
_MIN_SHIFT_Z_SCORE = 4  # of the residuals
# The AUC above 0.5 with which other columns tell a pure value's rows from the rest of their class.
_MAX_EXCESS_AUC = 0.12
_MIN_MATCHED_FRACTION = 0.85  # of the whole model's error reduction, for a column alone


def audit_leaks(train: Table, source_suspects: SourceSuspects | None) -> list[Leak]:
    """Return the leaks in `train` and among `source_suspects`, each column at most once."""
    if train.target is None:
        return []
    leaks = find_leaks(train)
    suspected_leaks = [leak for leak in leaks if not leak.certain]
    if suspected_leaks and (sample := draw_sample(train, is_independent=False)):
        audit, scored_leaks = _Audit(sample, leaks), suspected_leaks[:_MAX_SUSPECTS]
        leaks = [audit.add_scores(leak) if leak in scored_leaks else leak for leak in leaks]
    # One leak would hide another, so each is judged without those found before it.
    if sample := draw_sample(train, is_independent=True):
        audit = _Audit(sample, leaks)
        leaks += audit.confirm_suspects(screen_pure_values(audit.table))
        # Once the strongest predictor is set aside, the next is no surprise.
        if not suspected_leaks:
            audit = _Audit(sample, leaks) if leaks != audit.known_leaks else audit
            leaks += audit.confirm_suspects(screen_dominant_columns(audit.table))
    if source_suspects:
        audit = _Audit(source_suspects.sample, leaks)
        leaks += audit.confirm_suspects(_omit_columns(source_suspects.formats, audit.table))
        # A file in date order has one shift, not two.
        leaks += islice(audit.confirm_suspects(source_suspects.shifts), 1)
    return leaks


def _omit_columns(suspects: Iterable[Suspect], table: Table) -> list[Suspect]:
    """Return the `suspects` whose first column is in `table`, without their other absent ones."""
    return [
        replace(suspect, columns=tuple(name for name in suspect.columns if name in table.columns))
        for suspect in suspects
        if suspect.columns[0] in table.columns
    ]


class _Audit:
    """Out-of-fold predictions of gradient boosting on `sample`, without its `known_leaks`."""

    def __init__(self, sample: Table, known_leaks: Iterable[Leak]) -> None:
        self.known_leaks = list(known_leaks)
        self.table = sample.drop_columns(name for leak in self.known_leaks for name in leak.columns)
        self.sample = cross_validation.rank_target(sample)
        self.predictions: dict[frozenset[str], FloatArray] = {}

    @cached_property
    def evaluator(self) -> Evaluator:
        return cross_validation.make_evaluator(self.sample, [BOOSTING])

    @cached_property
    def folds(self) -> IntArray:
        return cross_validation.assign_folds(self.sample)

    def predict(self, names: Iterable[str], features: Mapping[str, pl.Series]) -> FloatArray:
        """Predict the target from the columns `names` and the additional `features`."""
        table = self.sample.select([*names, self.sample.target or ""]).with_values(
            {self.sample.make_unique_name(name): values for name, values in features.items()}
        )
        if (key := frozenset(table.columns)) not in self.predictions:
            predictions = cross_validation.predict_out_of_fold(self.evaluator, table, self.folds)
            self.predictions[key] = predictions[0]
        return self.predictions[key]

    def list_other_names(self, columns: Sequence[str]) -> list[str]:
        strongest_names = list(rank_columns(self.table))[:_MAX_MODEL_COLUMNS]
        return [name for name in strongest_names if name not in columns]

    def predict_with(self, columns: Sequence[str], features: Mapping[str, pl.Series]) -> FloatArray:
        return self.predict([*self.list_other_names(columns), *columns], features)

    def predict_without(self, columns: Sequence[str]) -> FloatArray:
        return self.predict(self.list_other_names(columns), {})

    def compute_residuals(self, predictions: FloatArray) -> FloatArray:
        """Return the target minus `predictions`, in one column or in one for each class."""
        y_true = self.evaluator.encode_target(self.sample)[:, None]
        if predictions.ndim == 1:
            return np.asarray(y_true - predictions[:, None])
        return np.asarray((y_true == np.arange(predictions.shape[1])) - predictions)

    def format_scores(self, columns: Sequence[str], predictions: Sequence[FloatArray]) -> str:
        """Format the scores of `predictions`: with `columns`, without, and with the first alone."""
        y_true, metric = self.evaluator.encode_target(self.sample), self.evaluator.metric
        subject = {0: "the order as a feature", 1: "the column"}.get(len(columns), "these columns")
        labels = [f"with {subject}", "without", f"with {format_names(columns[:1])} alone"]
        scores = [
            f"{metric.compute_score(y_true, y_pred):.3f} {label}"
            for label, y_pred in zip(labels, predictions, strict=False)
        ]
        return f" Cross-validated {metric.title}: {', '.join(scores)}."

    def add_scores(self, leak: Leak) -> Leak:
        # A model cannot read text, and `find_leaks` tests only whether it is missing.
        features = {
            f"missing {name}": self.sample[name].is_null().cast(pl.Int64)
            for name in leak.columns
            if self.sample.columns[name].kind is ColumnKind.TEXT
        }
        predictions = self.predict_with(leak.columns, features), self.predict_without(leak.columns)
        return replace(leak, reason=leak.reason + self.format_scores(leak.columns, predictions))

    def confirm_suspects(self, suspects: Sequence[Suspect]) -> Iterator[Leak]:
        """Yield a suspected leak for each of `suspects` that the other columns do not explain."""
        for suspect in filter(self.is_confirmed, suspects[:_MAX_SUSPECTS]):
            columns = suspect.columns
            predictions = [
                self.predict_with(columns, suspect.derived_features),
                self.predict_without(columns),
            ]
            if isinstance(suspect, DominantColumn):
                predictions.append(self.predict(columns[:1], suspect.derived_features))
            columns = () if isinstance(suspect, TargetShift) else columns
            reason = suspect.reason + self.format_scores(columns, predictions)
            yield Leak(columns, False, suspect.strength, reason)

    def is_confirmed(self, suspect: Suspect) -> bool:
        match suspect:
            case PureValue():
                return not self.are_rows_typical(suspect)
            case TargetShift():
                return (
                    suspect.is_decisive
                    or self.measure_residual_shift(suspect) >= _MIN_SHIFT_Z_SCORE
                )
            case DominantColumn():
                return self.is_dominant(suspect)
        return True  # no feature can justify a format

    def are_rows_typical(self, suspect: PureValue) -> bool:
        """Return whether other columns recognize the class more easily in the marked rows.

        A real cause marks the typical rows of a class, and a leak marks any.
        """
        is_marked = suspect.rows[suspect.class_rows]
        if is_marked.all():
            return False
        predictions = self.predict_without(suspect.columns)
        y_true = self.evaluator.encode_target(self.sample)
        if predictions.ndim == 1:
            confidence = predictions * np.sign(y_true[suspect.class_rows].mean() - y_true.mean())
        else:
            confidence = predictions[np.arange(len(y_true)), y_true]
        # The Mann-Whitney statistic: the AUC, minus 0.5.
        ranks = pl.Series(confidence[suspect.class_rows]).rank().to_numpy()
        excess = (ranks[is_marked].mean() - ranks[~is_marked].mean()) / len(ranks)
        standard_error = np.sqrt((1 / is_marked.sum() + 1 / (~is_marked).sum()) / 12)
        return bool(excess > min(_MAX_EXCESS_AUC, 2 * standard_error))

    def measure_residual_shift(self, suspect: TargetShift) -> float:
        """Return the largest z-score of the shift that is left in the residuals."""
        residuals = self.compute_residuals(self.predict_without(suspect.columns))
        later, earlier = residuals[suspect.later_rows], residuals[~suspect.later_rows]
        standard_errors = residuals.std(axis=0) * np.sqrt(1 / len(later) + 1 / len(earlier))
        differences = np.abs(later.mean(axis=0) - earlier.mean(axis=0))
        return float((differences / np.maximum(standard_errors, 1e-12)).max())

    def is_dominant(self, suspect: DominantColumn) -> bool:
        """Return whether the first column of `suspect` alone nearly matches the whole model."""
        prior_error, single_error, error = (
            (self.compute_residuals(predictions) ** 2).sum()
            for predictions in (
                self.evaluator.predict_dummy(self.sample, self.sample)[0],
                self.predict(suspect.columns[:1], suspect.derived_features),
                self.predict_with(suspect.columns, suspect.derived_features),
            )
        )
        return bool(prior_error - single_error >= _MIN_MATCHED_FRACTION * (prior_error - error))
