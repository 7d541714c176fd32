"""The facts about a table that rules can read, and their conversion to RDF statements."""

import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from pyoxigraph import Literal, NamedNode

from pulcro.advice.namespaces import DATA, PULCRO, RDF, Statement
from pulcro.core.columns import Task
from pulcro.errors import PulcroError, suggest_name

ResourceLevel = typing.Literal["low", "limited", "high"]

TABLE_NODE = DATA.table
TABLE_CLASSES = {
    None: PULCRO.UnlabelledDataset,
    Task.CLASSIFICATION: PULCRO.ClassificationDataset,
    Task.REGRESSION: PULCRO.RegressionDataset,
    Task.CLUSTERING: PULCRO.ClusteringDataset,
    Task.ASSOCIATION: PULCRO.AssociationDataset,
}
STATISTICS = (
    *("labelCount", "mean", "median", "minimum", "maximum"),
    *("standardDeviation", "firstQuartile", "thirdQuartile"),
)


@dataclass(frozen=True)
class Attribute:
    """A feature column."""

    name: str
    numeric: bool = True
    missing_percent: float = 0.0
    # Returns further ontology properties, computed only if a rule or an export needs them.
    statistics: Callable[[], Mapping[str, float]] = field(default=dict, compare=False, repr=False)


@dataclass(frozen=True, kw_only=True)
class Facts:
    """A table's meta-features and the user's preferences. The defaults imply no issues."""

    task: Task | None = None
    rows: int = 0
    columns: int = 0  # features only
    date_columns: int = 0  # including the time column
    string_columns: int = 0  # text, categorical and integer code features
    related_columns: int = 0  # features with a chain of relations to the target
    classes: int = 0
    smallest_class: int = 0  # its row count
    imbalance_ratio: float = 1.0  # largest class size / smallest class size
    class_entropy: float = 1.0  # normalized, so that balanced classes give 1
    missing_percent: float = 0.0  # of the feature cells, from 0 to 100
    sparse_rows_percent: float = 0.0  # the ontology's `ins_mv_65PP`
    duplicate_rows: int = 0
    contradictory_rows: int = 0
    ordered: bool = False
    learner_chosen: bool = False
    evidence_required: bool = False  # as in `--mode auto`
    resources: ResourceLevel = "limited"
    attributes: Sequence[Attribute] = ()

    def __post_init__(self) -> None:
        if self.resources not in (choices := typing.get_args(ResourceLevel)):
            raise PulcroError(
                f'"{self.resources}" is not a valid resources value. '
                + suggest_name(self.resources, choices)
            )

    def get_column_nodes(self) -> dict[NamedNode, Attribute]:
        """Map a node to each column. Nodes are named by index, as column names are untrusted."""
        return {DATA[f"column{index}"]: column for index, column in enumerate(self.attributes)}

    def to_statements(self, include_statistics: bool = False) -> Iterator[Statement]:
        # The casts set each literal's datatype and convert NumPy scalars.
        values: dict[NamedNode, int | float | str] = {
            PULCRO.rowCount: int(self.rows),
            PULCRO.columnCount: int(self.columns),
            PULCRO.nominalCount: sum(not column.numeric for column in self.attributes),
            PULCRO.dateCount: int(self.date_columns),
            PULCRO.stringCount: int(self.string_columns),
            PULCRO.relatedCount: int(self.related_columns),
            PULCRO.classCount: int(self.classes),
            PULCRO.smallestClass: int(self.smallest_class),
            PULCRO.imbalanceRatio: float(self.imbalance_ratio),
            PULCRO.classEntropy: float(self.class_entropy),
            PULCRO.mv_PP: float(self.missing_percent),
            PULCRO.ins_mv_65PP: float(self.sparse_rows_percent),
            PULCRO.duplicateRows: int(self.duplicate_rows),
            PULCRO.contradictoryRows: int(self.contradictory_rows),
            PULCRO.ordered: bool(self.ordered),
            PULCRO.learningAlgorithm: bool(self.learner_chosen),
            PULCRO.modelDependency: bool(self.learner_chosen),
            PULCRO.fastAssessment: self.resources == "low",
            PULCRO.evidenceRequired: bool(self.evidence_required),
            PULCRO.computationalResources: str(self.resources),
        }
        yield TABLE_NODE, RDF.type, TABLE_CLASSES[self.task]
        yield from ((TABLE_NODE, predicate, Literal(value)) for predicate, value in values.items())
        for node, column in self.get_column_nodes().items():
            yield node, RDF.type, PULCRO.Numeric if column.numeric else PULCRO.Nominal
            yield node, PULCRO.attributeIsPartOfDataset, TABLE_NODE
            yield node, PULCRO.attributeName, Literal(column.name)
            yield node, PULCRO.att_mv_50PP, Literal(float(column.missing_percent))
            for name, value in column.statistics().items() if include_statistics else ():
                yield node, PULCRO[name], Literal(value)
