"""The feature construction task: screen each column's encodings, then compare a few sets of them.

A cross-validated fit per encoding would take too long. So the encodings are tested against the
residuals of one model, and only sets of those that pass are cross-validated.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, reduce
from itertools import islice

from pulcro.advice import Advice
from pulcro.core.exclusions import is_excluded
from pulcro.core.steps import Step
from pulcro.core.table import Table
from pulcro.diagnosis.leaks import find_leaks
from pulcro.errors import PulcroError, format_names
from pulcro.evaluation.screening import ResidualScreen
from pulcro.evaluation.search import StepSearch, Trial
from pulcro.methods import get_method
from pulcro.methods.transform.codes import list_code_columns
from pulcro.methods.transform.construction import ConstructionStep, FillingStep
from pulcro.methods.transform.date_features import DateDifferences, ElapsedDays
from pulcro.methods.transform.options import OptionIndicators
from pulcro.methods.transform.quantities import QuantityExtraction
from pulcro.methods.transform.target_encoding import TargetEncoding
from pulcro.methods.transform.time_of_day import TimeOfDay
from pulcro.pipeline.candidates import Candidate
from pulcro.runtime.notices import emit_notice
from pulcro.runtime.workers import map_parallel

# Screening p-values. A diffuse effect, such as that of a title's words, rarely gives a small one.
WEAK_EVIDENCE_LEVEL, STRONG_EVIDENCE_LEVEL = 0.3, 0.003
LOSSLESS_METHODS = (ElapsedDays, TimeOfDay)
EXTRACTING_METHODS = (DateDifferences, OptionIndicators, QuantityExtraction)


@dataclass(frozen=True)
class FeatureSelector:
    search: StepSearch
    train: Table
    task_advice: Sequence[Advice]

    @cached_property
    def methods(self) -> list[type[Step]]:
        """The advised methods. Target encoding is first, to see only the original features."""
        keys = dict.fromkeys(key for item in self.task_advice for key in item.methods)
        return sorted(map(get_method, keys), key=lambda method: method is not TargetEncoding)

    @cached_property
    def conversions(self) -> Candidate:
        """The steps that replace dates and times with numbers. They are lossless, so always run."""
        return _merge_steps(
            self._configure_step(step)
            for method in self.methods
            if method in LOSSLESS_METHODS
            for step in method.list_candidates(self.train)
            if self._is_allowed(step)
        )

    def get_advice(self, step: Step) -> Advice:
        return next(item for item in self.task_advice if step.key in item.methods)

    def select_features(self) -> list[Trial]:
        """Return the best set of encodings, selected or not, and then the other encodings."""
        try:
            p_values = self._screen_encodings()
            leak_reasons = self._find_leaking_steps(p_values)
            p_values = {step: p for step, p in p_values.items() if step not in leak_reasons}
            trial = self._select_encodings(p_values)
        except PulcroError as error:  # such as a failure of the user's model
            emit_notice(f"No features were constructed. {error}")
            self.search.select_additions([], self.conversions)
            return []
        unused_steps = tuple(step for step in p_values if not (trial and step in trial.steps))
        trials = [
            *filter(None, [trial]),
            *(Trial((step,), failure=reason) for step, reason in leak_reasons.items()),
            Trial(unused_steps, failure="Its columns explain too little of the model's errors."),
        ]
        return [replace(trial, steps=_merge_steps(trial.steps)) for trial in trials]

    def _select_encodings(self, p_values: Mapping[Step, float]) -> Trial | None:
        candidates = _list_candidates(self._filter_weak_codes(p_values))
        return self.search.select_additions(candidates, self.conversions)

    @cached_property
    def _sample(self) -> Table:
        return self.search.take_sample(self.train)

    @cached_property
    def _screen(self) -> ResidualScreen:
        return ResidualScreen.from_folds(self.search.folds, self._sample)

    def _screen_encodings(self) -> dict[Step, float]:
        """Return the p-value of each encoding of each column."""
        steps = [
            self._configure_step(step, keep_source=True)
            for method in self.methods
            if method not in LOSSLESS_METHODS
            for step in islice(
                filter(self._is_allowed, method.list_candidates(self._sample)),
                self.search.budget.max_encoded_columns,
            )
        ]
        p_values = map_parallel(self._screen.compute_p_value, steps) if steps else []
        return dict(zip(steps, p_values, strict=True))

    def _find_leaking_steps(self, p_values: Mapping[Step, float]) -> dict[Step, str]:
        """Return why steps leak, as a price inside a description does. A score would favor them."""
        features = {
            step: self._screen.compute_features(step)
            for step in p_values
            if isinstance(step, EXTRACTING_METHODS) and p_values[step] < STRONG_EVIDENCE_LEVEL
        }
        if not features:
            return {}
        leaks = find_leaks(reduce(Table.concat_columns, features.values(), self._screen.rows))
        reasons: dict[Step, str] = {}
        for step, table in features.items():
            step_leaks = [leak for leak in leaks if table.columns.keys() & set(leak.columns)]
            if leak := max(step_leaks, key=lambda leak: leak.certain, default=None):
                subject = f"The feature that {step.key} makes of {format_names(step.columns)}"
                if leak.certain:
                    reasons[step] = leak.reason
                    outcome = "leaks the target, so it was not added. A plan can add it"
                else:
                    outcome = "may leak the target. If it does, --ignore its source"
                emit_notice(f"{subject} {outcome}. {leak.reason}")
        return reasons

    def _filter_weak_codes(self, p_values: Mapping[Step, float]) -> dict[Step, float]:
        """Require strong evidence to encode an integer, which the model can already split on."""
        code_names = set(list_code_columns(self._sample))
        return {
            step: p_value
            for step, p_value in p_values.items()
            if p_value < STRONG_EVIDENCE_LEVEL or code_names.isdisjoint(step.columns)
        }

    def _is_allowed(self, step: Step) -> bool:
        return not any(
            self.train.columns[name].keep or is_excluded(self.train.exclusions, step.key, name)
            for name in step.columns
        )

    def _configure_step(self, step: Step, *, keep_source: bool = False) -> Step:
        updates = {}
        if isinstance(step, ConstructionStep) and keep_source:
            updates["keep_source"] = True
        if isinstance(step, FillingStep) and self.train.unimputed_columns.isdisjoint(step.columns):
            updates["fill_missing"] = True
        return step.model_copy(update=updates)


def _list_candidates(p_values: Mapping[Step, float]) -> list[Candidate]:
    """Return the distinct sets to compare: strong evidence, no use of labels, and any evidence."""
    steps = tuple(step for step in p_values if p_values[step] < WEAK_EVIDENCE_LEVEL)
    candidates = (
        tuple(step for step in steps if p_values[step] < STRONG_EVIDENCE_LEVEL),
        tuple(step for step in steps if not isinstance(step, TargetEncoding)),
        steps,
    )
    return list(dict.fromkeys(filter(None, candidates)))


def _merge_steps(steps: Iterable[Step]) -> Candidate:
    """Merge the steps that differ only in `columns`. A date difference keeps its own pair."""
    names_by_step: dict[Step, tuple[str, ...]] = {}
    for step in steps:
        key = step if isinstance(step, DateDifferences) else step.model_copy(update={"columns": ()})
        names_by_step[key] = names_by_step.get(key, ()) + step.columns
    return tuple(step.model_copy(update={"columns": n}) for step, n in names_by_step.items())
