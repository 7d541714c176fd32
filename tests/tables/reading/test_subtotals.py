"""Rows that sum their group, and categories that are only named "Total"."""

from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import ReadOptions
from pulcro.tables.reading import PartitionOptions, partition_files

VALUE_CASES = Path(__file__).parents[2] / "value_cases"
GROUPS = {"north": [12, 7, 30], "south": [5, 41], "east": [9], "west": [0, 0], "hill": [8, 3, 6]}


def build_lines(groups, total_template, total_first=False):
    lines = ["area,item,year,count,share"]
    for area, counts in groups.items():
        rows = [f"{area},item {index},2024,{count},0.5" for index, count in enumerate(counts)]
        total = total_template.format(area=area, total=sum(counts))
        lines += [total, *rows] if total_first else [*rows, total]
    return lines


def assert_only_items_are_rows(result, lines):
    assert [",".join(row) for row in result.rows] == [line for line in lines if "item " in line]
    assert list(result.skipped_lines.values()) == [
        line for line in lines[1:] if "item " not in line
    ]


def test_subtotals_case(load):
    result = load(VALUE_CASES / "subtotals.csv")
    assert len(result.rows) == 72 and list(result.skipped_lines) == [14, 27, 40, 53, 66, 79]
    assert result.has_notice("each is a total")


@pytest.mark.parametrize("total_first", [False, True])
@pytest.mark.parametrize(
    "template",
    [
        "{area},Total,2024,{total},0.5",
        "{area},TOTAL:,2024,{total},1.0",
        "Total {area},all,2024,{total},0.5",
        "{area} Total,,,{total},",
        "{area},Sub-total,2024,{total},0.5",
        "{area},Zwischensumme,2024,{total},0.5",
        "{area},Итого,2024,{total},0.5",
    ],
)
def test_group_totals_are_skipped(load, template, total_first):
    lines = build_lines(GROUPS, template, total_first)
    assert_only_items_are_rows(load("\n".join(lines)), lines)


def test_nested_totals_are_skipped(load):
    header, *block = build_lines(GROUPS, "{area},Total,2024,{total},0.5")
    lines = [header, *[*block, "land,Total,2024,121,0.5"] * 2, "world,Total,2024,242,0.5"]
    assert_only_items_are_rows(load("\n".join(lines)), lines)


def test_rounded_sums_with_decimal_commas(load):
    text = "shop;item;cost\na;x;1.200,50\na;y;2,25\na;Summe;1.202,76\nb;x;3,10\nb;y;900,95\n"
    assert load(text + "b;Summe;904,05\n")["item"] == list("xyxy")


def test_category_that_is_no_sum_stays(load):
    lines = build_lines(GROUPS, "{area},Total,2024,1{total}1,0.5")
    result = load("\n".join(lines))
    assert (len(result.rows), result.notices) == (len(lines) - 1, [])


def test_category_that_equals_its_only_neighbor_stays(load):
    text = "firm,year,staff\n" + "Shell,2020,5\nTotal,2020,9\nShell,2021,7\nTotal,2021,8\n" * 2
    assert len(load(text).rows) == 8


def test_wrong_total_among_sums_stays_with_a_notice(load):
    text = "\n".join(build_lines(GROUPS, "{area},Total,2024,{total},0.5")).replace(",46,", ",64,")
    result = load(text)
    assert ("south", "Total", "2024", "64", "0.5") in result.rows
    assert len(result.skipped_lines) == 4 and result.has_notice("Line 8 was kept")


def test_company_named_total_is_a_term_of_the_subtotal(load):
    text = "firm,staff,land\nEni,4,it\nTotal Oil,9,\nBP,3,uk\nSubtotal,16,\nOMV,2,at\nMOL,6,hu\n"
    assert load(text + "Subtotal,8,\n")["firm"] == ["Eni", "Total Oil", "BP", "OMV", "MOL"]


@settings(max_examples=5)
@given(
    groups=st.lists(st.lists(st.integers(1, 999), min_size=2, max_size=3), min_size=2, max_size=25),
    partition_bytes=st.integers(200, 900),
)
def test_totals_are_skipped_at_any_partition_size(temp_directory, groups, partition_bytes):
    lines = build_lines(
        {f"area{index}": counts for index, counts in enumerate(groups)},
        "{area},Gesamt,2024,{total},0.5",
    )
    (path := temp_directory / "totals.csv").write_text("\n".join(lines))
    with collect_notices():
        [file] = partition_files(
            [path], ReadOptions(), PartitionOptions(temp_directory, partition_bytes)
        )
    counts = file.read_all().cells["count"].cast(int).to_list()
    assert counts == [count for group in groups for count in group]
