"""The HTML report: its content, and the escaping of text from the table."""

from copy import deepcopy
from datetime import date
from html.parser import HTMLParser

import numpy as np
import polars as pl
import pytest
from samples import make_mixed_frame, run_plan

import pulcro
from pulcro.core.findings import IssueKind
from pulcro.report import html, messages, text
from pulcro.report.issue_descriptions import ISSUE_DESCRIPTIONS

MARKUP = "\"'><x-bad onload=a>&amp;</svg>"


class ParsedPage(HTMLParser):
    def __init__(self, source):
        super().__init__()
        self.tags, self.attributes, self.fragments = set(), set(), []
        self.feed(source)
        self.text = " ".join("".join(self.fragments).split())

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.attributes.update(name for name, _ in attributes)
        attribute_values = dict(attributes)
        assert (
            tag != "svg"
            or attribute_values.keys() & {"aria-label", "aria-hidden"}
            or attribute_values["class"] == "overlay"
        )
        coordinates = [
            attribute_values[name]
            for name in ("d", "x", "x1", "cx", "width")
            if name in attribute_values
        ]
        assert not any("nan" in coordinate or "inf" in coordinate for coordinate in coordinates)

    def handle_data(self, data):
        self.fragments.append(data)


def get_section_text(summary, name):
    return ParsedPage(html.section(name, summary)).text


@pytest.fixture(scope="module")
def markup_summary(tmp_path_factory):
    """The summary of a run with markup in every file name, column name, category and class."""
    frame = make_mixed_frame(missing_fraction=0.08).with_columns(
        pl.col("soil", "side", "y") + MARKUP, constant=pl.lit(MARKUP)
    )
    frame[3, "soil"] = f" clay{MARKUP}"
    frame = frame.rename(lambda name: name + MARKUP)
    directory = tmp_path_factory.mktemp("hostile")
    paths = [directory / f"{name}<x-bad onload=a>.csv" for name in "ab"]
    frame[:120].write_csv(paths[0])
    frame[120:].write_csv(paths[1])
    return pulcro.clean(paths, "y" + MARKUP, resources="low", model="linear", impute="all").summary


def test_tasks_use_display_titles(markup_summary):
    assert "discretize numeric columns; transform columns." in get_section_text(
        markup_summary, "process"
    )


def test_truncated_number_keeps_exponent():
    frame = pl.DataFrame(
        {"kg": ["?", "2", "3", "5"], "tiny": [f"{n}.23456789012e-06" for n in range(1, 5)]}
    )
    assert "1.2345…e-" in get_section_text(pulcro.diagnose(frame).summary, "findings")


@pytest.mark.parametrize("name", html.SECTIONS)
def test_section_escapes_markup_and_is_self_contained(markup_summary, name):
    page = ParsedPage(html.section(name, markup_summary))
    assert MARKUP in page.text
    assert not page.tags & {"x-bad", "script", "style", "a", "input", "h1"}
    assert not page.attributes & {"onload", "style", "href", "src", "id"}


def test_page_is_offline_and_has_all_charts(markup_summary):
    source = html.render(markup_summary | {"files": [MARKUP]})
    page = ParsedPage(source)
    assert not page.tags & {"x-bad", "script", "link", "img"}
    assert "default-src 'none'" in source and "url(" not in source and "http:" not in source
    assert source.count("<figure") == 8 and "Charts not shown" not in page.text


def test_whitespace_and_control_characters_are_visible(markup_summary):
    assert "␣clay" in get_section_text(markup_summary, "findings")
    assert ParsedPage(html.show_invisible("a  b\t\u200b\u202eé ")).text == "a␣␣b⇥[U+200B][U+202E]é␣"


def test_every_issue_kind_has_description():
    assert set(ISSUE_DESCRIPTIONS) == set(IssueKind)


def test_suspected_leak_is_listed_first_and_qualifies_verdict(markup_summary):
    summary = deepcopy(markup_summary)
    constant_check = next(check for check in summary["checks"] if check["kind"] == "constant")
    summary["checks"][0] = constant_check | {"kind": "suspected_leak"}
    leak_free_score = {"columns": constant_check["columns"], "after": 0.5, "boosting": 0.5}
    summary["score"] |= {"verdict": "helped", "without_suspected_leaks": leak_free_score}
    source = html.section("answers", summary)
    assert ParsedPage(source).text.startswith('Check "constant')
    assert "verdict good" not in source and "may be inflated by target leakage" in source


def test_unknown_method_shows_metrics(markup_summary):
    metrics = {"accuracy_after": 0.9, "odd_figure": 12, "none": None}
    step = markup_summary["steps"][0] | {
        "method": "novel.one",
        "task": "novelty",
        "measures": metrics,
    }
    text = get_section_text(markup_summary | {"steps": [step]}, "process")
    assert "Novel" in text and "accuracy after 90%, odd figure 12, none ?" in text


def test_diagnosis_lists_skipped_checks_and_omitted_charts():
    summary = pulcro.diagnose(make_mixed_frame().select("soil", "side", "width")).summary
    assert "What to do next" in get_section_text(summary, "answers")
    assert "Label noise: it needs a target" in get_section_text(summary, "findings")
    assert "it needs two numeric columns" in get_section_text(summary, "pictures")
    assert "no step was taken" in get_section_text(summary, "process")


def test_regression_report_omits_classes():
    steps = ("impute.median", "impute.mode", "features.info_gain")
    frame = make_mixed_frame(missing_fraction=0.1, regression=True)
    summary = run_plan(frame, *steps, target="y", holdout=0.2, model="linear").summary
    assert "lower is better" in get_section_text(summary, "answers")
    charts_text = get_section_text(summary, "pictures")
    assert "features.info_gain gave each column" in charts_text and "class" not in charts_text
    missing_count = sum(frame.select("width", "height", "depth", "shoots").null_count().row(0))
    assert f"Imputed {missing_count} missing values" in get_section_text(summary, "answers")


@pytest.mark.parametrize(
    "columns",
    [
        {"x": [1.5]},
        {"x": [None, None, None], "y": ["", " ", None]},
        {"x": [-1.7e308, 1.7e308, 0.0, None] * 8, "tiny": [5e-324, 0.0, 1e-320, 0.0] * 8},
        {"x": [7.5] * 29 + [None], "day": [date(2020, 1, 1)] * 30, "list": [[1]] * 30},
    ],
)
def test_degenerate_tables_render(columns):
    frame = pl.DataFrame(columns)
    for result in (pulcro.diagnose(frame), run_plan(frame, "impute.median")):
        assert all(name in ParsedPage(html.render(result.summary)).text for name in columns)


def test_page_size_is_bounded_with_2000_columns_and_100_classes(markup_summary):
    sizes = {f"class {index}": 200 - index for index in range(100)}
    labels = {region: list(sizes.values()) for region in ("safe", "borderline", "noisy")}
    noise = (np.eye(100) * 0.9 + 0.001).tolist()
    width_profile = markup_summary["columns"][0]
    summary = markup_summary | {
        "columns": markup_summary["columns"]
        + [width_profile | {"name": f"column {n}"} for n in range(2000)],
        "cleaned": {
            f"column {index}": markup_summary["cleaned"][width_profile["name"]]
            for index in range(2000)
        },
        "split": markup_summary["split"] | {"classes": {"before": sizes, "after": sizes}},
        "labels": labels | {"classes": list(sizes), "noise": noise},
    }
    source = html.render(summary)
    assert len(source.encode()) < 2_000_000
    assert all(
        phrase in source for phrase in ("column 1999", "class 99", "88 classes", "92 classes")
    )


def test_overview_shows_boosting_score_log_loss_and_removed_rows():
    frame = pl.concat([make_mixed_frame(400), make_mixed_frame(400).head(40)])
    steps = "duplicates.exact", "labels.knn"
    summary = run_plan(frame, *steps, target="y", test=make_mixed_frame(200, seed=2)).summary
    boosting = summary["score"]["boosting"]
    expected = [
        f"{metric_name} went from {messages.format_score(score['before'])} to "
        f"{messages.format_score(score['after'])}"
        for metric_name, score in (
            ("boosting's ROC AUC", boosting),
            ("log loss", boosting["log_loss"]),
        )
    ]
    expected.append("Before is LightGBM on the raw table, with numbers and dates parsed.")
    relabelled_count = summary["steps"][-1]["changes"]["relabel"]
    expected.append(f"40 removed as duplicates, {relabelled_count} relabelled as probable label")
    for output in (
        get_section_text(summary, "answers"),
        " ".join(text.render_summary(summary).split()),
    ):
        assert [sentence for sentence in expected if sentence not in output] == []


def test_threshold_is_suggested_only_without_resampling():
    frame = make_mixed_frame(600).with_columns(y=pl.col("width") + 5 * pl.col("depth") > 88)
    summary = run_plan(frame, target="y", holdout=0.3).summary
    threshold = messages.format_score(summary["score"]["classes"][1]["threshold"])
    assert f"from a probability of {threshold}" in get_section_text(summary, "answers")
    resampled = run_plan(frame, "balance.random_over", target="y", holdout=0.3).summary
    assert "from a probability of" not in get_section_text(resampled, "answers")
