"""Detection of dependent rows: repeated entities, and autocorrelation in time.

Both appear as pairs of rows that are more similar than other pairs. These functions never read the
target. `entity_keys` uses it to search for the entities that they miss.
"""

from pulcro.core.columns import Role
from pulcro.core.table import Table
from pulcro.diagnosis.dependence.embedded_entities import find_embedded_entities
from pulcro.diagnosis.dependence.entity_columns import find_entity_columns
from pulcro.diagnosis.dependence.result import Dependence
from pulcro.diagnosis.dependence.time_order import (
    detect_panel,
    detect_time_series,
    find_time_columns,
)

__all__ = ["Dependence", "find_dependence", "find_entities"]


def find_dependence(table: Table, *, groups: bool = True, times: bool = True) -> Dependence | None:
    """Return the group or time column that makes rows dependent, or None."""
    time_columns = find_time_columns(table) if times else []
    entities = find_entity_columns(table) if groups else {}
    panel = detect_panel(table, time_columns)
    if entities and not panel:
        return Dependence(Role.GROUP, *next(iter(entities.items())))
    if groups and not panel and (embedded := find_embedded_entities(table)):
        return embedded
    candidates = [result for name in time_columns if (result := detect_time_series(table, name))]
    return max(candidates, key=lambda candidate: candidate[0])[1] if candidates else panel


def find_entities(table: Table) -> dict[str, str]:
    """Return the reason for each feature that identifies repeated entities, best split key first.

    Panel data has none: it is split by time, so an entity's earlier rows may inform its later ones.
    """
    entities = find_entity_columns(table)
    return {} if entities and detect_panel(table, find_time_columns(table)) else entities
