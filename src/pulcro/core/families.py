"""The traits that all methods of a family share. Callers test these, never the family's name."""

from dataclasses import dataclass

from pulcro.core.findings import IssueKind


@dataclass(frozen=True)
class FamilyTraits:
    addresses: IssueKind | None = None  # the default for methods without an `issue_kind`
    repairs: bool = False  # corrects the format of values, before any imputation
    deletes: bool = False  # removes columns or rows by rule
    imputes: bool = False
    edits_labels: bool = False  # acts on the target alone
    resamples: bool = False  # shifts the class priors on purpose


NO_TRAITS = FamilyTraits()
FAMILY_TRAITS = {
    "repair": FamilyTraits(repairs=True),
    "delete": FamilyTraits(deletes=True),
    "impute": FamilyTraits(IssueKind.MISSING, imputes=True),
    "outliers": FamilyTraits(IssueKind.OUTLIER),
    "labels": FamilyTraits(edits_labels=True),
    "balance": FamilyTraits(IssueKind.IMBALANCE, resamples=True),
    "features": FamilyTraits(IssueKind.DIMENSIONALITY),
}
