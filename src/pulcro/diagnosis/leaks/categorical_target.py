"""Single columns that leak a categorical target: copies, thresholds and near copies."""

from functools import cached_property

import numpy as np

from pulcro.algorithms.sparse_regression import MAX_Z_SCORE, standardize_robustly
from pulcro.core.columns import MIXED, ColumnKind
from pulcro.core.table import FloatArray, IntArray, Mask, Table, drop_missing
from pulcro.diagnosis.leaks.leak import MIN_COPY_AGREEMENT, Leak, format_support
from pulcro.diagnosis.leaks.lookup import (
    MISSING_CODE,
    compute_total_entropy,
    cross_predict_classes,
    cross_tabulate,
    iter_encodings,
    rank_dense,
)

_MIN_GAIN = 0.88  # gain over the baseline: 94% accuracy for two classes
_MIN_COPY_GAIN = 0.82  # for a column with no more values than there are classes
_MIN_EVIDENCE_BITS = 30  # a false positive rate of one in a billion


def find_class_leaks(table: Table) -> list[Leak]:
    detector = _ClassLeakDetector(table)
    return [leak for name in table.get_feature_names() if (leak := detector.find_leak(name))]


class _ClassLeakDetector:
    def __init__(self, table: Table) -> None:
        self.table = table
        self.labels = rank_dense(table.labels) - 1
        self.class_count = int(self.labels.max()) + 1
        self.codes = {name: rank_dense(table[name]) for name in table.get_feature_names(MIXED)}
        # multiple testing correction
        self.penalty_bits = np.log2(max(len(table.get_feature_names()), 1))

    def find_leak(self, name: str) -> Leak | None:
        codes = self.codes.get(name)
        if codes is None or codes.max() < 2:
            return self.detect_near_copy(name)
        is_present = codes != MISSING_CODE
        counts = cross_tabulate(codes[is_present] - 1, self.labels[is_present], self.class_count)
        certain_leak = is_present.mean() >= 0.5 and (
            self.detect_copy(name, counts) or self.detect_threshold(name, counts)
        )
        return (
            certain_leak or self.detect_near_copy(name) or self.detect_derived_column(name, counts)
        )

    def compute_evidence(self, counts: IntArray) -> float:
        """Return the label information that the table `counts` explains beyond chance, in bits."""
        sizes = counts.sum(axis=1)
        explained_bits = (
            compute_total_entropy(counts.sum(axis=0))
            + compute_total_entropy(sizes)
            - compute_total_entropy(counts.ravel())
        )
        return float(
            explained_bits - np.count_nonzero(sizes) * np.log2(self.class_count) - self.penalty_bits
        )

    def detect_copy(self, name: str, counts: IntArray) -> Leak | None:
        """Return a leak if column `name` is the target with relabeled classes."""
        # Treat a few rare values as typos: they count neither as categories nor as agreement.
        most_frequent = np.argsort(-counts.sum(axis=1), kind="stable")
        frequent_counts = counts[most_frequent[: self.class_count + max(1, self.class_count // 4)]]
        total, hit_count = int(frequent_counts.sum()), int(frequent_counts.max(axis=1).sum())
        baseline_errors = total - frequent_counts.sum(axis=0).max()
        rare_counts = counts.sum(axis=0) - frequent_counts.sum(axis=0)
        if total < 0.9 * counts.sum() or (rare_counts > 0.2 * counts.sum(axis=0) + 2).any():
            return None
        min_bits = _MIN_EVIDENCE_BITS / 2 if hit_count == total else _MIN_EVIDENCE_BITS
        if (
            hit_count < MIN_COPY_AGREEMENT * total
            or total - hit_count > baseline_errors / 4
            or self.compute_evidence(frequent_counts) < min_bits
        ):
            return None
        reason = (
            f'It is a copy of "{self.table.target}": each of its values maps to one class, '
            f"in {format_support(hit_count, total)}."
        )
        return Leak((name,), True, hit_count / total, reason)

    def detect_threshold(self, name: str, counts: IntArray) -> Leak | None:
        """Return a leak if the classes result from thresholding numeric column `name`."""
        if (
            self.table.columns[name].kind is not ColumnKind.NUMBER
            or len(counts) <= self.class_count
        ):
            return None
        if counts.max(axis=1).sum() < 0.9 * counts.sum():
            return None
        values = drop_missing(self.table[name]).sort().cast(float).to_numpy()
        # Scale errors, such as a misplaced decimal point, are no evidence against a threshold.
        is_inlier = np.abs(standardize_robustly(values[:, None])[0][:, 0]) <= MAX_Z_SCORE
        split = self.find_threshold(values, counts)
        if not split and 0.9 <= is_inlier.mean() < 1:
            split = self.find_threshold(
                values[is_inlier], counts[is_inlier[counts.sum(axis=1).cumsum() - 1]]
            )
        if not split:
            return None
        total, lower, upper = split
        reason = (
            f'"{self.table.target}" follows from it by a threshold, in '
            f"{format_support(total, total)}: the class changes between {lower:g} and {upper:g}."
        )
        return Leak((name,), True, total / len(values), reason)

    def find_threshold(
        self, values: FloatArray, counts: IntArray
    ) -> tuple[int, float, float] | None:
        """Return the row count and the values around the first threshold, or None if none fits."""
        changes = np.flatnonzero(np.diff(counts.argmax(axis=1)))
        is_pure = np.count_nonzero(counts) == len(counts)
        if not is_pure or not 1 <= len(changes) <= max(self.class_count - 1, 2):
            return None
        total = len(values)
        if (
            compute_total_entropy(counts.sum(axis=0))
            - len(changes) * np.log2(total)
            - self.penalty_bits
            < 2 * _MIN_EVIDENCE_BITS
        ):
            return None
        edges = [0, *np.cumsum(counts.sum(axis=1))[changes], total]
        segments = zip(edges, edges[1:], edges[2:], strict=False)
        if not all(
            _is_threshold_split(values[start:boundary], values[boundary:end])
            for start, boundary, end in segments
        ):
            return None
        return total, values[edges[1] - 1], values[edges[1]]

    def detect_near_copy(self, name: str) -> Leak | None:
        """Return a suspected leak if column `name` almost predicts the class of held-out rows."""
        for description, bins, mask in iter_encodings(self.table, name, self.codes.get(name)):
            bins, labels = bins[mask], self.labels[mask]
            class_counts = np.bincount(labels, minlength=self.class_count)
            is_frequent = class_counts >= 5
            if is_frequent.sum() < 2:
                continue
            predictions = cross_predict_classes(bins, labels, np.ones(self.class_count))
            hit_count = int((predictions == labels).sum())
            # Accuracy misleads under class imbalance, so also weight all classes equally.
            balanced_predictions = cross_predict_classes(
                bins, labels, is_frequent / np.maximum(class_counts, 1)
            )
            recalls = (
                np.bincount(labels, balanced_predictions == labels, self.class_count)[is_frequent]
                / class_counts[is_frequent]
            )
            gain = 1 - (len(labels) - hit_count) / (len(labels) - class_counts.max())
            balanced_gain = 1 - (1 - recalls.mean()) / (1 - 1 / is_frequent.sum())
            reason = f'{description} predicts "{self.table.target}" in '
            min_gain = _MIN_COPY_GAIN if bins.max() <= self.class_count else _MIN_GAIN
            if gain >= min_gain or balanced_gain >= _MIN_GAIN:
                y_pred = predictions if gain >= min_gain else balanced_predictions
                if (
                    self.compute_evidence(cross_tabulate(y_pred, labels, self.class_count))
                    >= _MIN_EVIDENCE_BITS / 2
                ):
                    reason += format_support(int((y_pred == labels).sum()), len(labels))
                    reason += f", and finds {recalls.mean():.0%} of each class on average."
                    return Leak((name,), False, float(max(gain, balanced_gain)), reason)
            elif hit_count >= 0.8 * len(labels) and self.are_errors_random(name, predictions, mask):
                reason += (
                    f"{format_support(hit_count, len(labels))}, and no column explains the rest. "
                    "That is how a copy of the target looks when some labels are wrong."
                )
                return Leak((name,), False, float(max(gain, balanced_gain, 0)), reason)
        return None

    def detect_derived_column(self, name: str, counts: IntArray) -> Leak | None:
        """Return a suspected leak if the class determines column `name`, as species does genus."""
        total, hit_count = int(counts.sum()), int(counts.max(axis=0).sum())
        baseline_errors = total - counts.sum(axis=1).max()
        if (
            total - hit_count > 0.01 * baseline_errors
            or self.compute_evidence(counts) < 5 * _MIN_EVIDENCE_BITS
        ):
            return None
        reason = (
            f'Each class of "{self.table.target}" has a single value in it, in '
            f"{format_support(hit_count, total)}, as if it had been derived from the class."
        )
        gain = 1 - (total - counts.max(axis=1).sum()) / (total - counts.sum(axis=0).max())
        return Leak((name,), False, float(gain), reason)

    @cached_property
    def centered_ranks(self) -> FloatArray:
        """The ranks of every column, centered on 0. Missing values are 0."""
        ranks = np.empty((len(self.table), len(self.codes)), order="F")
        for column, column_codes in enumerate(self.codes.values()):
            counts = np.bincount(column_codes)
            counts[MISSING_CODE] = 0
            midranks = np.cumsum(counts) - counts / 2 - counts.sum() / 2
            midranks[MISSING_CODE] = 0
            ranks[:, column] = midranks[column_codes]
        return ranks

    def are_errors_random(self, name: str, predictions: IntArray, mask: Mask) -> bool:
        """Return whether class-related columns are independent of the class given `predictions`.

        A legitimate predictor fails on borderline rows, which other columns can distinguish.
        """
        labels = self.labels[mask]
        counts = cross_tabulate(predictions, labels, self.class_count)
        if (predictions != labels).sum() < 30 or self.compute_evidence(counts) < _MIN_EVIDENCE_BITS:
            return False
        if (np.diag(counts) < 0.7 * counts.sum(axis=1)).any():
            return False
        ranks = self.centered_ranks[mask]
        marginal_z = _compute_association(ranks, labels, np.zeros_like(predictions))
        conditional_z = _compute_association(ranks, labels, predictions)
        is_informative = marginal_z >= 4
        if name in self.codes and self.codes[name].max() <= self.class_count:
            # the source of the predictions
            is_informative[list(self.codes).index(name)] = False
        if not is_informative.any():
            return self.class_count >= 4 and bool(conditional_z.max(initial=0) < 4)
        return bool(conditional_z.max() < 4 and np.mean(conditional_z[is_informative] ** 2) < 6)


def _compute_association(ranks: FloatArray, labels: IntArray, strata: IntArray) -> FloatArray:
    """Return each column's largest z-score between the most frequent classes, within `strata`."""
    membership = (strata[:, None] == np.unique(strata)).astype(float)

    def center_within_strata(values: FloatArray) -> FloatArray:
        return np.asarray(
            values - membership @ (membership.T @ values / membership.sum(axis=0)[:, None])
        )

    most_frequent = np.argsort(-np.bincount(labels), kind="stable")[:3]
    ranks, classes = (
        center_within_strata(ranks),
        center_within_strata((labels[:, None] == most_frequent).astype(float)),
    )
    standard_errors = np.sqrt((ranks**2).T @ classes**2) + 1e-3
    return np.asarray((np.abs(ranks.T @ classes) / standard_errors).max(axis=1))


def _is_threshold_split(lower: FloatArray, upper: FloatArray) -> bool:
    """Return whether two classes result from thresholding one distribution.

    Natural clusters get sparser towards each other. At a threshold, the density is unchanged.
    """
    window = min(len(lower), len(upper)) // 4
    if window < 2:
        return False
    if lower[0] == lower[-1] or upper[0] == upper[-1]:
        return True  # such as a refund, which is 0 unless the order was returned
    lower, upper = lower[::-1] / 4, upper / 4  # avoid overflow in differences
    step = np.median(np.diff(np.unique(np.concatenate([lower, upper]))))
    outer_span = max(lower[window] - lower[3 * window], upper[3 * window] - upper[window]) + step
    separation, inner_span = upper[0] - lower[0], upper[window] - lower[window]
    return bool(
        inner_span <= 1.8 * outer_span and separation <= max(1.5 * step, inner_span * 4 / window)
    )
