"""Univariate scores from each column's contingency table with the target."""

from typing import Annotated

import numpy as np
from pydantic import Field

from pulcro.core.costs import Cost
from pulcro.core.registry import register_method
from pulcro.core.table import FloatArray, Mask, Table
from pulcro.kernels.information import compute_entropy
from pulcro.methods.features.base import FeatureRanker
from pulcro.methods.features.discrete import DiscretizedTable, safe_divide

DISCRETIZATION_COST = Cost(35)


@register_method("features.info_gain", approach="Filter")
class InformationGain(FeatureRanker):
    """Rank features by information gain about the target (Quinlan 1986).

    Numeric columns are binned by MDLP, and a numeric target into quintiles. Avoid it if features
    matter only in interaction: it scores one column at a time.

    >>> from pulcro import examples, steps
    >>> steps.FeaturesInfoGain(top=3).fit_transform(*examples.plants()).columns
    ['stem', 'stem_inches', 'root']
    """

    cost = DISCRETIZATION_COST
    reason_template = "It has little information about the target: a gain of {:.3f} bits."

    threshold: Annotated[
        float, Field(ge=0, description="Drop columns that gain this many bits or fewer")
    ] = 0.0

    def score_features(self, train: Table) -> tuple[FloatArray, Mask]:
        association = DiscretizedTable.from_table(train, self.columns).target_association
        return association.gain, association.is_significant()


@register_method("features.gain_ratio", approach="Filter")
class GainRatio(FeatureRanker):
    """Rank features by information gain divided by their own entropy (Quinlan 1993).

    Unlike information gain, it does not favor high-cardinality columns. Avoid it if features matter
    only in interaction, or are almost constant: a tiny entropy inflates the ratio.

    >>> from pulcro import examples, steps
    >>> steps.FeaturesGainRatio().fit_transform(*examples.plants()).columns
    ['stem', 'stem_inches', 'root']
    """

    cost = DISCRETIZATION_COST
    reason_template = "It has little information about the target: a gain ratio of {:.3f}."

    def score_features(self, train: Table) -> tuple[FloatArray, Mask]:
        association = DiscretizedTable.from_table(train, self.columns).target_association
        # A missing value counts as one more outcome, as in C4.5.
        missing_entropy = compute_entropy(
            np.column_stack([association.row_count, len(train) - association.row_count])
        )
        ratios = safe_divide(association.gain, association.entropy + missing_entropy)
        return ratios, association.is_significant()


@register_method("features.chi2", approach="Filter")
class ChiSquared(FeatureRanker):
    """Rank features by their chi-squared statistic against the target (Liu & Setiono 1995).

    Numeric columns are binned by MDLP, and a numeric target into quintiles. Avoid it if features
    matter only in interaction. scikit-learn's `chi2` is a different statistic, meant for counts.

    >>> from pulcro import examples, steps
    >>> steps.FeaturesChi2().fit_transform(*examples.plants()).columns
    ['stem', 'stem_inches', 'root']
    """

    cost = DISCRETIZATION_COST
    reason_template = "It has little information about the target: a chi-squared score of {:.3f}."

    cramers_v: Annotated[
        bool, Field(description="Score by Cramér's V, which rescales chi-squared to 0 to 1")
    ] = False

    def score_features(self, train: Table) -> tuple[FloatArray, Mask]:
        association = DiscretizedTable.from_table(train, self.columns).target_association
        return (
            association.cramers_v if self.cramers_v else association.chi2,
            association.is_significant(),
        )
