"""Conversion of declared hierarchies to links, with checks for cycles and conflicts."""

from collections.abc import Callable, Iterable, Sequence
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise

from pulcro.core.knowledge import HierarchyLink
from pulcro.errors import PulcroError, suggest_name
from pulcro.knowledge.name_matching import match_name
from pulcro.knowledge.schema import HierarchySpec


def build_links(
    hierarchies: Iterable[HierarchySpec],
    get_column_name: Callable[[str], str],
    get_canonical: Callable[[str, str], str],
) -> tuple[HierarchyLink, ...]:
    """Return the links of `hierarchies`.

    `get_column_name` maps a level to its column, and `get_canonical` a value to its canonical form.
    """
    parents: dict[tuple[str, str], dict[str, str]] = {}
    for hierarchy in hierarchies:
        members: dict[str, list[tuple[str, tuple[str, ...]]]] = {}
        for name, children_by_value in hierarchy.members.items():
            if not (level := match_name([name], hierarchy.columns[1:])):
                hint = suggest_name(name, hierarchy.columns[1:])
                raise PulcroError(
                    f'A hierarchy lists members of "{name}", which is not a parent level. {hint}'
                )
            members.setdefault(level, []).extend(children_by_value.items())
        for lower, upper in pairwise(hierarchy.columns):
            child, parent = get_column_name(lower), get_column_name(upper)
            parent_by_member = parents.setdefault((child, parent), {})
            for value, children in members.get(upper, ()):
                for member in children:
                    _set_parent(
                        parent_by_member,
                        child,
                        get_canonical(child, member),
                        parent,
                        get_canonical(parent, value),
                    )
    links = tuple(
        HierarchyLink(*pair, parent_by_member) for pair, parent_by_member in parents.items()
    )
    _check_paths(links, _sort_topologically(links))
    return links


def _set_parent(
    parent_by_member: dict[str, str], child: str, member: str, parent: str, value: str
) -> None:
    if parent_by_member.setdefault(member, value) != value:
        raise PulcroError(
            f'There is a conflict: {child} "{member}" lies under both {parent} '
            f'"{parent_by_member[member]}" and "{value}". Keep one, or give the two their own '
            "names."
        )


def _sort_topologically(links: Sequence[HierarchyLink]) -> list[str]:
    sorter: TopologicalSorter[str] = TopologicalSorter()
    for link in links:
        sorter.add(link.child, link.parent)
    try:
        return list(sorter.static_order())
    except CycleError as error:
        raise make_cycle_error(reversed(error.args[1])) from None


def make_cycle_error(names: Iterable[str]) -> PulcroError:
    path = " lies under ".join(f'"{name}"' for name in names)
    return PulcroError(f"There is a cycle: {path}. Remove one of these links.")


def _check_paths(links: Sequence[HierarchyLink], order: Sequence[str]) -> None:
    """Raise `PulcroError` if two paths from one value reach different ancestors on one level."""
    # level -> higher level -> value -> ancestor
    ancestors_by_level: dict[str, dict[str, dict[str, str]]] = {}
    for child in order:
        child_ancestors = ancestors_by_level[child] = {}
        for link in (link for link in links if link.child == child):
            for member, value in link.parents.items():
                _set_parent(
                    child_ancestors.setdefault(link.parent, {}), child, member, link.parent, value
                )
                for level, ancestors in ancestors_by_level[link.parent].items():
                    if value in ancestors:
                        _set_parent(
                            child_ancestors.setdefault(level, {}),
                            child,
                            member,
                            level,
                            ancestors[value],
                        )
