"""Edge-case input files, and public files in their original form."""

import csv
import gzip
from pathlib import Path

import pytest

CASES_DIRECTORY = Path(__file__).parents[2] / "cases"
NONSTANDARD_FILES = {
    "awkward_names.csv",
    "header_one_short.csv",
    "title_semicolon_cp1252.csv",
    "ragged_lines.csv",
}


def read_records(path):
    opener = gzip.open if path.suffix == ".gz" else open
    with opener(path, "rt", encoding="utf-8", newline="") as file:
        return list(csv.reader(file))


def read_manifest(path):
    names, *rows = read_records(path)
    return [dict(zip(names, row, strict=True)) for row in rows]


def assert_matches_csv_module(result, path):
    names, *rows = read_records(path)
    assert result.names == [name.strip() for name in names]
    assert result.rows == [tuple(cell or None for cell in row) for row in rows]
    assert result.notices == []


@pytest.mark.parametrize(
    "name", sorted({path.name for path in CASES_DIRECTORY.glob("*.csv")} - NONSTANDARD_FILES)
)
def test_standard_csv_matches_csv_module(load, name):
    assert_matches_csv_module(load(CASES_DIRECTORY / name), CASES_DIRECTORY / name)


def test_markers_and_codes_are_not_interpreted(load):
    assert load(CASES_DIRECTORY / "na_is_namibia.csv")["country"].count("NA") == 5
    assert {"00417", "0417"} < set(load(CASES_DIRECTORY / "leading_zeros.csv")["depot_code"])


def test_special_and_duplicate_names(load):
    result = load(CASES_DIRECTORY / "awkward_names.csv")
    assert result.names[:4] == ["size [cm]", "cost, net", "a:b", "^x.*$"]
    assert result.names[4:] == ["Größe", "Größe_2", "column_7", "grade"]
    assert result.rows[0] == ("11.8", "6.7", "2.0", "7.3", "2.6", "97.1", "0.86", "a")
    assert result.has_notice('"Größe_2"') and result.has_notice('"column_7"')
    assert {cells.name for cells in result.raw_table.cells.values()} == {""}


def test_stray_quotes(load):
    items = load(CASES_DIRECTORY / "stray_quotes.csv")["item"]
    assert len(items) == 12 and {'5" pipe', '3" pipe', "#8 screw"} < set(items)


def test_header_missing_one_name(load):
    result = load(CASES_DIRECTORY / "header_one_short.csv")
    assert result["row_name"] == [f"r{number}" for number in range(1, 13)]
    assert set(result["grade"]) == {"a", "b"} and result.has_notice('"row_name"')


def test_title_semicolons_and_windows_1252(load):
    result = load(CASES_DIRECTORY / "title_semicolon_cp1252.csv")
    assert (len(result.rows), result.names) == (12, ["Sorte", "Menge", "Preis", "Klasse"])
    assert result["Preis"][0] == "1.200,50" and {"Crème", "Peña", "São"} < set(result["Sorte"])
    assert result.has_notice("title") and result.has_notice("Windows-1252")
    expected = {"encoding": "Windows-1252", "separator": ";", "header": True, "skip": 2}
    assert result.raw_table.read_options.model_dump(exclude_defaults=True) == expected | {
        "second_header": False
    }


def test_quoted_sparse_arff(load):
    result = load(CASES_DIRECTORY / "quoted_sparse.arff")
    assert len(result.rows) == 5
    assert result.rows[1] == (None, "keeper's mix", "?", "2020-11-19", "low")
    assert result.rows[3] == ("0", "heavy clay", "sparse row", "2021-06-30", "low")
    assert result.raw_table.categorical_names == {"soil", "class"}


def test_late_type_changes_in_sheet(load):
    result = load(CASES_DIRECTORY / "late_values.xlsx")
    find_index = result["batch"].index
    assert len(result.rows) == 1100 and result.notices == []
    assert result["reading"][find_index("1081")] == "2.75"
    assert result["reading"][find_index("1091")] == "below limit"
    assert result["remark"][find_index("1096")] == "re-weighed"


def test_raw_files_have_their_known_shapes(load, shared_directory):
    manifest = read_manifest(shared_directory / "data/raw/expected.csv")
    assert len(manifest) == 14
    for file in manifest:
        result = load(shared_directory / "data/raw" / file["file"])
        assert result.raw_table.file_row_counts == {file["file"]: int(file["rows"])}
        assert (len(result.names), result.skipped_lines) == (int(file["columns"]), {}), file["file"]


def test_raw_files_keep_their_names(load, shared_directory):
    raw_directory = shared_directory / "data/raw"
    assert load(raw_directory / "bikes.csv").names[3] == "Côte-Sainte-Catherine"
    assert load(raw_directory / "NEW-DATA-2.T15.txt").names[:2] == ["1:Date", "2:Time"]
    assert load(raw_directory / "quake.dat").raw_table.target == "Richter"


def test_public_tables_are_read_without_a_notice(load, shared_directory):
    for table in read_manifest(shared_directory / "data/manifest.csv"):
        result = load(shared_directory / "data" / table["file"])
        shape = (*result.raw_table.file_row_counts.values(), len(result.names), result.notices)
        assert shape == (int(table["rows"]), int(table["columns"]), []), table["name"]


def test_public_pairs_match_csv_module(load, shared_directory):
    paths = list(shared_directory.glob("data/pairs/*/*.csv"))
    assert len(paths) == 8
    for path in paths:
        assert_matches_csv_module(load(path), path)
