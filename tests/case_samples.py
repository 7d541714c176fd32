"""Invented cases."""

from pulcro.advice.cases.schema import Case, MetaFeatures, Outcome
from pulcro.core.columns import Task

# Those of `samples.make_mixed_frame`, roughly.
META_FEATURES = MetaFeatures(240, 6, 0.33, 0, 0, 0, 0.2, 0.3, 2, 0.8, 3, 0.08, 0.2, 0.01)


def make_case(table="past table", gains=None, metric="roc_auc", **meta_features):
    """Return a case. `gains` maps (task, method, settings) to points, and a positive one helped."""
    return Case(
        table=table,
        task=Task.CLASSIFICATION,
        metric=metric,
        model="boosting",
        meta_features=META_FEATURES._replace(**meta_features),
        outcomes=tuple(Outcome(*key, gain, 0.1, gain > 0) for key, gain in (gains or {}).items()),
    )
