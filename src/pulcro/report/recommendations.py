"""The wording of the advice from past cases."""

from collections.abc import Iterator

from pulcro.errors import format_count, format_names
from pulcro.report.summary import CaseSummary, Recommendation

MAX_NAMED_CASES = 3
_FAMILY_TITLES = {"transform": "Encodings of dates and text", "repair": "Probable repairs"}


def get_method_title(recommendation: Recommendation) -> str:
    return _FAMILY_TITLES.get(recommendation["method"], recommendation["method"])


def describe_gain(recommendation: Recommendation) -> str:
    return (
        f"expected gain {recommendation['expected_gain']:+.1f} points ({recommendation['metric']})"
    )


def describe_record(recommendation: Recommendation) -> str:
    cases = recommendation["cases"]
    helped_count = sum(case["helped"] for case in cases)
    return f"clearly helped in {helped_count} of {format_count(len(cases), 'similar case')}"


def explain_absence(cases: CaseSummary) -> str:
    """Return why nothing is recommended, or "" if something is."""
    if cases["recommendations"]:
        return ""
    if not cases["similar"]:
        return "No past case is near this table, so there is no advice from cases."
    titles = [case["table"] for case in cases["similar"]]
    return (
        "No optional step has helped on similar tables, such as "
        f"{format_names(titles[:MAX_NAMED_CASES])}."
    )


def iter_text_lines(cases: CaseSummary) -> Iterator[tuple[str, str]]:
    """Yield the (label, text) pairs for the terminal."""
    if explanation := explain_absence(cases):
        yield "", explanation
    for item in cases["recommendations"]:
        titles = [case["table"] for case in item["cases"]]
        settings = f"With {item['settings']}: " if item["settings"] else ""
        yield (
            get_method_title(item),
            f"{settings}{describe_gain(item)}; {describe_record(item)}. The nearest is "
            f"{format_names(titles[:1])}",
        )
