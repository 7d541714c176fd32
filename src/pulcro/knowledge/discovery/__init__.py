"""Discovery of hierarchies from functional dependencies in the data."""

from collections import defaultdict

from pulcro.core.knowledge import HierarchyLink
from pulcro.core.table import Table
from pulcro.knowledge.discovery.dependencies import Dependency, find_dependencies


def find_links(table: Table) -> list[HierarchyLink]:
    """Return the transitive reduction of the dependencies between columns, finest level first.

    Columns that determine each other, such as a code and its name, are linked in one direction.
    """
    dependencies = find_dependencies(table)
    pairs = {(dependency.key, dependency.name) for dependency in dependencies}
    positions = {name: index for index, name in enumerate(table.columns)}

    def is_backward(dependency: Dependency) -> bool:
        key, name = dependency.key, dependency.name
        return (name, key) in pairs and positions[key] > positions[name]

    def get_sort_key(dependency: Dependency) -> tuple[int, int, int]:
        return -dependency.key_cardinality, positions[dependency.key], positions[dependency.name]

    ancestors: dict[str, set[str]] = defaultdict(set)
    acyclic_dependencies = []
    for dependency in sorted(
        dependencies, key=lambda item: (is_backward(item), item.error, *get_sort_key(item))
    ):
        if dependency.key not in ancestors[dependency.name]:
            acyclic_dependencies.append(dependency)
            new_ancestors = {dependency.name, *ancestors[dependency.name]}
            for name in [
                dependency.key,
                *(name for name in ancestors if dependency.key in ancestors[name]),
            ]:
                ancestors[name] |= new_ancestors
    parents = defaultdict(list)
    for dependency in acyclic_dependencies:
        parents[dependency.key].append(dependency.name)

    return [
        HierarchyLink(
            dependency.key,
            dependency.name,
            evidence=_describe_dependency(
                dependency, (dependency.name, dependency.key) in pairs, len(table)
            ),
        )
        for dependency in sorted(acyclic_dependencies, key=get_sort_key)
        if not any(dependency.name in ancestors[parent] for parent in parents[dependency.key])
    ]


def _describe_dependency(dependency: Dependency, is_mutual: bool, row_count: int) -> str:
    claim = (
        f'"{dependency.key}" and "{dependency.name}" match one to one'
        if is_mutual
        else f'Each value of "{dependency.key}" lies under one value of "{dependency.name}"'
    )
    support = f"{dependency.row_count:,} rows" + " compared" * (dependency.row_count < row_count)
    if not dependency.error:
        return f"{claim} in all {support}."
    return f"{claim} in {min(1 - dependency.error, 0.999):.1%} of {support}."
