"""Conversion of a knowledge file's merge settings to the options that a recipe stores."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from pulcro.core.columns import Role
from pulcro.errors import PulcroError
from pulcro.knowledge.name_matching import match_name, normalize_category
from pulcro.knowledge.schema import ColumnSpec, KnowledgeDocument, OntologyDocument, SourceSpec
from pulcro.tables.raw_table import ColumnAdjustment, MergeOptions
from pulcro.tables.type_inference.units import find_conversion


def build_merge_options(
    document: KnowledgeDocument | None,
    key: Sequence[str],
    target: str | None = None,
    time: str | None = None,
) -> MergeOptions:
    names_by_role = {spec.role: name for name, spec in document.columns.items()} if document else {}
    join_options: dict[str, Any] = (
        {
            "key": tuple(key),
            "target": target or names_by_role.get(Role.TARGET),
            "time": time or names_by_role.get(Role.TIME),
        }
        if key
        else {}
    )
    if document is None:
        return MergeOptions(**join_options)
    # An ontology's alternative labels may be other columns, so they cause no renaming.
    specs = {} if isinstance(document, OntologyDocument) else document.columns
    return MergeOptions(
        **join_options,
        has_knowledge=True,
        names={name: spec.names for name, spec in specs.items() if spec.names},
        synonyms={
            name: synonyms for name, spec in specs.items() if (synonyms := _map_synonyms(spec))
        },
        adjustments=tuple(
            _build_adjustment(source_spec, document) for source_spec in document.source
        ),
    )


def _map_synonyms(spec: ColumnSpec) -> dict[str, str]:
    canonical = {
        normalize_category(variant): normalize_category(category)
        for category, variants in spec.synonyms.items()
        for variant in variants
    }
    return canonical | dict.fromkeys(map(normalize_category, spec.missing), "")


def _build_adjustment(source_spec: SourceSpec, document: KnowledgeDocument) -> ColumnAdjustment:
    declared_name = match_name([source_spec.column], document.columns)
    spec = document.columns[declared_name] if declared_name else ColumnSpec()
    conversion = (1.0 if source_spec.factor is None else source_spec.factor, 0.0)
    if source_spec.unit and source_spec.factor is None:
        if spec.unit is None:
            raise PulcroError(
                f'A source gives "{source_spec.column}" in {source_spec.unit}, but the column has '
                'no unit to convert to. Add its "unit".'
            )
        if not (unit_conversion := find_conversion(source_spec.unit, spec.unit)):
            raise PulcroError(
                f'pulcro cannot convert from "{source_spec.unit}" to "{spec.unit}" for '
                f'"{source_spec.column}". Give the source a "factor".'
            )
        conversion = unit_conversion
    codes = pl.Series(spec.missing, dtype=pl.String).cast(pl.Float64, strict=False)
    return ColumnAdjustment(
        **source_spec.model_dump(exclude={"factor"}),
        factor=conversion[0],
        offset=conversion[1],
        missing_markers=tuple(codes.drop_nulls()),
    )
