"""Multiclass gradient boosting with one tree per round (SketchBoost, Iosipoi & Vakhrushev 2022).

LightGBM grows one tree per class in each round. Here a tree is grown on a random projection of the
gradients, and each of its leaves holds a value for every class.
"""

import numpy as np

from pulcro.kernels.array_types import Float32Array, IntArray, UInt32Array
from pulcro.kernels.compilation import (
    compile_helper,
    compile_kernel,
    make_input_type,
    make_output_type,
)

_SKETCH_WIDTH = 8  # the last dimension is 1, so that its sum counts the rows
_DEPTH, _MIN_LEAF_ROWS = 5, 5
_ROUND_COUNT, _LEARNING_RATE, _L2_PENALTY = 16, 0.4, 1.0
_CATEGORY_SMOOTHING = 10  # rows
_MIN_LOGIT = -30  # lower ones would give subnormal numbers, which are slow


def predict_class_scores(
    bins: UInt32Array, offsets: IntArray, numeric_count: int, labels: IntArray
) -> Float32Array:
    """Fit on the first rows of `bins`, and return the others' logits, of shape (classes, rows).

    The first three arguments are those of `predict_raw_scores`. Every class occurs in `labels`.
    """
    train_count, rng, ordered_bins = len(labels), np.random.default_rng(0), bins.copy()
    scores = np.tile(np.log(np.bincount(labels), dtype=np.float32), (len(bins), 1))
    sketches = np.ones((train_count, _SKETCH_WIDTH), np.float32)
    histograms = np.empty((1 << _DEPTH - 1, offsets[-1], _SKETCH_WIDTH), np.float32)
    residuals = np.empty((train_count, scores.shape[1]), np.float32)
    for _ in range(_ROUND_COUNT):
        np.subtract(scores[:train_count], scores[:train_count].max(axis=1)[:, None], out=residuals)
        np.exp(residuals.clip(_MIN_LOGIT, out=residuals), out=residuals)
        residuals *= -1 / residuals.sum(axis=1, keepdims=True)
        residuals[np.arange(train_count), labels] += 1
        projection = rng.standard_normal((scores.shape[1], _SKETCH_WIDTH - 1), np.float32)
        sketches[:, :-1] = residuals @ projection
        for feature in range(numeric_count, bins.shape[1]):
            codes = bins[:, feature] - offsets[feature]
            ordered_bins[:, feature] = offsets[feature] + _rank_categories(codes, sketches[:, 0])
        leaves = np.zeros(len(bins), np.int64)
        _grow_tree(
            ordered_bins, offsets, sketches, histograms, np.empty((len(histograms), 2), int), leaves
        )
        _add_leaf_values(
            residuals, leaves, np.zeros((2, 1 << _DEPTH, scores.shape[1]), np.float32), scores
        )
    return scores[train_count:].T


def _rank_categories(codes: IntArray, targets: Float32Array) -> IntArray:
    """Replace each code by the rank of its mean of `targets`, which belong to the first rows."""
    train_codes, category_count = codes[: len(targets)], int(codes.max()) + 1
    counts = np.bincount(train_codes, minlength=category_count)
    means = np.bincount(train_codes, targets, category_count) / (counts + _CATEGORY_SMOOTHING)
    return np.argsort(np.argsort(means, kind="stable"))[codes]


@compile_helper
def _find_split(histogram: Float32Array, offsets: IntArray, split: IntArray) -> None:
    """Set `split` to the best feature and its last left bin. Accumulate `histogram` in place."""
    best_gain, split[0], split[1] = 0.0, 0, offsets[-1]  # without a split, all rows go left
    for feature in range(len(offsets) - 1):
        sums = histogram[offsets[feature] : offsets[feature + 1]]
        for index in range(1, len(sums)):
            for j in range(_SKETCH_WIDTH):
                sums[index, j] += sums[index - 1, j]
        totals, previous_count = sums[-1], np.float32(0)
        for index in range(len(sums) - 1):
            left_count, count = sums[index, -1], totals[-1]
            if left_count == previous_count or min(left_count, count - left_count) < _MIN_LEAF_ROWS:
                continue
            previous_count, fraction, squares = left_count, left_count / count, np.float32(0)
            for j in range(_SKETCH_WIDTH - 1):
                difference = sums[index, j] - totals[j] * fraction
                squares += difference * difference
            gain = float(squares / (fraction * (count - left_count)))
            if gain > best_gain:
                best_gain, split[0], split[1] = gain, feature, offsets[feature] + index


@compile_kernel(
    make_input_type("uint32", 2),
    make_input_type("int64"),
    make_input_type("float32", 2),
    make_output_type("float32", 3),
    make_output_type("int64", 2),
    make_output_type("int64"),
)
def _grow_tree(
    bins: UInt32Array,
    offsets: IntArray,
    sketches: Float32Array,
    histograms: Float32Array,
    splits: IntArray,
    nodes: IntArray,
) -> None:
    """Grow a tree level by level, and set `nodes`, which are 0, to each row's leaf."""
    for level in range(_DEPTH):
        histograms[: 1 << level] = 0
        for row in range(len(sketches)):
            # A tuple stays in one vector register.
            s, histogram = sketches[row], histograms[nodes[row]]
            sketch = s[0], s[1], s[2], s[3], s[4], s[5], s[6], s[7]
            for feature in range(bins.shape[1]):
                sums = histogram[bins[row, feature]]
                for j in range(_SKETCH_WIDTH):
                    sums[j] += sketch[j]
        for node in range(1 << level):
            _find_split(histograms[node], offsets, splits[node])
        for row in range(len(nodes)):
            split = splits[nodes[row]]
            nodes[row] = 2 * nodes[row] + (bins[row, split[0]] > split[1])


@compile_kernel(
    make_input_type("float32", 2),
    make_input_type("int64"),
    make_output_type("float32", 3),
    make_output_type("float32", 2),
)
def _add_leaf_values(
    residuals: Float32Array, leaves: IntArray, sums: Float32Array, scores: Float32Array
) -> None:
    """Add a Newton step for each class in each leaf to `scores`. `sums` are 0."""
    values, hessians = sums[0], sums[1]
    for row in range(len(residuals)):
        leaf = np.uint64(leaves[row])
        for j in range(residuals.shape[1]):
            magnitude = abs(residuals[row, j])
            values[leaf, j] += residuals[row, j]
            hessians[leaf, j] += magnitude - magnitude * magnitude
    for index in range(len(values)):
        for j in range(values.shape[1]):
            values[index, j] *= _LEARNING_RATE / (hessians[index, j] + _L2_PENALTY)
    for row in range(len(scores)):
        leaf = np.uint64(leaves[row])
        for j in range(scores.shape[1]):
            scores[row, j] += values[leaf, j]
