"""Feature selection by the relations that a knowledge file declares."""

from dataclasses import dataclass
from math import inf
from typing import Annotated, Self

from pydantic import Field

from pulcro.core.columns import SUPERVISED_TASKS
from pulcro.core.registry import register_method
from pulcro.core.steps import ColumnStep
from pulcro.core.table import Table
from pulcro.errors import format_count
from pulcro.knowledge.relevance import MAX_CHAIN_LENGTH, format_chain
from pulcro.methods.features.base import MaxFeatures
from pulcro.methods.features.discrete import DiscretizedTable
from pulcro.methods.features.info_gain import DISCRETIZATION_COST
from pulcro.runtime.notices import emit_notice


@dataclass(frozen=True)
class ChainSelection:
    scores: dict[str, float]  # 1 / the length of the chain, or 0; in rank order
    reasons: dict[str, str]  # for each dropped column


@register_method("features.ontology", approach="DomainRelevance")
class OntologyRelevance(ColumnStep[ChainSelection]):
    """Keep the features that a knowledge file relates to the target (after Kamkhad 2020).

    A shorter chain of relations ranks higher, and information gain breaks ties. A file may omit a
    true relation, so a column without a chain stays if it is significantly associated with the
    target. Avoid it if the file covers few of the columns, and they matter only in interaction.

    >>> from pulcro import clean, examples
    >>> X, y = examples.plants()
    >>> knowledge = {"relation": [{"subject": "root", "predicate": "feeds", "object": "size"}]}
    >>> plan = [{"method": "features.ontology", "top": 1}]
    >>> clean(X.with_columns(y), target="size", knowledge=knowledge, plan=plan).train.columns
    ['root', 'size']
    """

    tasks = SUPERVISED_TASKS
    needs_knowledge = True
    cost = DISCRETIZATION_COST

    top: MaxFeatures = None
    max_length: Annotated[
        int, Field(ge=1, le=MAX_CHAIN_LENGTH, description="Maximum relations in a chain")
    ] = MAX_CHAIN_LENGTH
    keep_informative: Annotated[
        bool, Field(description="Also keep the columns that are associated with the target")
    ] = True

    @classmethod
    def list_candidates(cls, train: Table) -> list[Self]:
        return [cls(), cls(keep_informative=False)] if train.knowledge.chains else []

    def select_columns(self, train: Table) -> list[str]:
        """Skip constructed columns, about which the knowledge file can say nothing."""
        chains = train.knowledge.chains
        return [name for name in super().select_columns(train) if name in chains or not chains]

    def fit(self, train: Table) -> ChainSelection:
        if not train.knowledge.chains:
            emit_notice(
                f'{self.key} needs a knowledge file that relates a column to "{train.target}". '
                "Pass one with --knowledge, or remove the step."
            )
            return ChainSelection({}, {})
        association = DiscretizedTable.from_table(train, self.columns).target_association
        gains = dict(zip(self.columns, association.gain.tolist(), strict=True))
        is_informative = dict(zip(self.columns, association.is_significant(), strict=True))
        lengths = {name: len(train.knowledge.chains.get(name, ())) or inf for name in self.columns}
        ranked_names = sorted(self.columns, key=lambda name: (lengths[name], -gains[name]))
        eligible_names = [
            name
            for name in ranked_names
            if lengths[name] <= self.max_length or (self.keep_informative and is_informative[name])
        ] or ranked_names[:1]
        selected_names = set(eligible_names[: self.top])
        return ChainSelection(
            {name: 1 / lengths[name] for name in ranked_names},
            {
                name: self._explain_removal(train, name, name in eligible_names)
                for name in ranked_names
                if name not in selected_names
            },
        )

    def _explain_removal(self, train: Table, name: str, is_eligible: bool) -> str:
        chain = train.knowledge.chains.get(name)
        reason = (
            f"Its chain to the target is: {format_chain(chain)}."
            if chain
            else "The knowledge file has no chain of relations from it to the target."
        )
        if is_eligible:
            return f'{reason} The limit is {format_count(self.top or 0, "column")} ("top").'
        if chain:
            reason += f' The limit is {format_count(self.max_length, "relation")} ("max_length").'
        return reason + " It has no significant association with the target." * (
            self.keep_informative
        )

    def transform(self, selection: ChainSelection, rows: Table, /) -> Table:
        return rows.drop_columns(selection.reasons)

    def get_metrics(self, selection: ChainSelection, /) -> dict[str, float]:
        return selection.scores

    def explain_change(self, selection: ChainSelection, name: str, rows: Table, /) -> str:
        return selection.reasons[name]
