"""The fitted state of `impute.best` for one group of columns."""

from dataclasses import dataclass, field
from typing import Annotated

from pulcro.core.stored_names import stored_as
from pulcro.core.table import FloatArray
from pulcro.methods.impute.boosted import BlendModel, FeatureBinner, predict_blends
from pulcro.methods.impute.lookups import LookupTable
from pulcro.methods.impute.mixtures import MixtureGroup


@dataclass(frozen=True)
class SelectedImputer:
    """The imputer selected for one column."""

    blends: list[BlendModel]  # one per encoded feature
    tree_weight: Annotated[float, stored_as("trees")]  # the two weights are for the change log
    linear_weight: Annotated[float, stored_as("linear")]
    lookup: LookupTable | None
    error: float | None


@dataclass(frozen=True)
class TunedGroup(MixtureGroup):
    """A column group, with the selected imputer for each column that had missing values."""

    imputers: Annotated[dict[str, SelectedImputer], stored_as("winners")] = field(
        default_factory=dict
    )
    bins: FeatureBinner | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        # The kernels do no bounds checks, so validate the trees of a loaded recipe here.
        width = self.bins.width if self.bins else 0
        is_consistent = all(
            name in self.encodings
            and len(imputer.blends) == self.encodings[name].width
            and all(blend.required_width <= width for blend in imputer.blends)
            for name, imputer in self.imputers.items()
        )
        if width not in (0, len(self.regressions.means)) or not is_consistent:
            raise ValueError("a model's trees do not match its columns")

    def predict_encoded(self, name: str, X_complete: FloatArray) -> FloatArray:
        linear_predictions = super().predict_encoded(name, X_complete)
        if not (imputer := self.imputers.get(name)):
            return linear_predictions
        has_trees = any(blend.required_width for blend in imputer.blends)
        return predict_blends(
            imputer.blends,
            linear_predictions,
            self.bins.transform(X_complete) if self.bins and has_trees else None,
        )
