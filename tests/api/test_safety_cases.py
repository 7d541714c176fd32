"""Small synthetic tables that the default options must not corrupt."""

import json
import zipfile
from functools import cache

import fastexcel
import lightgbm
import polars as pl
import pytest
from samples import TESTS_DIRECTORY
from sklearn.metrics import roc_auc_score

import pulcro
from pulcro.core.table import to_strings

SAFETY_CASES = TESTS_DIRECTORY / "safety_cases"
VALUE_CASES = TESTS_DIRECTORY / "value_cases"
# These get suggestions, each within its tolerance of the expected value. A non-detect may be
# anywhere from 0 to the smallest measured value.
AMBIGUOUS_CASES = {"mixed_scale": 0.06, "nondetect": 2.2, "ranges": 0, "trace": 0}


def read_source(name):
    return pl.read_csv(SAFETY_CASES / f"{name}.csv", infer_schema=False)


@cache
def clean_case(name, **options):
    return pulcro.clean(SAFETY_CASES / f"{name}.csv", **options)


def assert_verbatim(name, *columns, **options):
    cleaned, source = clean_case(name, **options).cleaned, read_source(name)
    for column in columns:
        assert all(map(is_same_value, to_strings(cleaned[column]), source[column], strict=True))


def is_same_value(actual, expected):
    try:
        return float(actual) == pytest.approx(float(expected))
    except TypeError, ValueError:
        return actual == expected or (actual is not None and expected in list_date_formats(actual))


def list_date_formats(text):
    """Return the formats in which the test files write the ISO date `text`."""
    year, month, day = text[:4], text[5:7], text[8:]
    return [f"{year}{month}{day}", f"{day}/{month}/{year}"]


def list_reported_values(name, column, **options):
    return set(
        clean_case(name, **options).findings.filter(column=column, status="reported")["value"]
    )


def test_empty_checkbox_is_not_imputed_as_checked():
    result = clean_case("checkbox")
    assert [(table["likes_pie"] == "Yes").sum() for table in (result.cleaned, result.train)] == [
        21,
        21,
    ]
    assert result.cleaned["likes_pie"].null_count() == 179
    assert result.train["likes_pie"].n_unique() == 2


def test_crores_and_lakhs_are_converted_or_verbatim():
    original = read_source("crore")["new_price"]
    for source, actual in zip(
        original, to_strings(clean_case("crore").cleaned["new_price"]), strict=True
    ):
        number, unit = source.split()
        assert actual == source or is_same_value(
            actual, float(number) * {"Cr": 1e7, "Lakh": 1e5}[unit]
        )


def test_a_declared_type_never_deletes_a_column():
    for options in [
        {"knowledge": SAFETY_CASES / "declared_number.toml"},
        {"types": "installs=number"},
    ]:
        for mode in ("auto", "rules"):
            assert "installs" in clean_case("declared_number", mode=mode, **options).train.columns
        expected = read_source("declared_number")["installs"].str.replace_all("[,+]", "")
        assert to_strings(clean_case("declared_number", **options).cleaned["installs"]).equals(
            expected
        )


@pytest.mark.parametrize(
    ("name", "column", "original", "expected"),
    [("kelvin", "hits", "1.6K", 1600), ("size_M_k", "size", "63M", 63_000_000)],
)
def test_multiplier_suffix_is_expanded(name, column, original, expected):
    result, source = clean_case(name), read_source(name)
    assert set(result.cleaned[column].filter(source[column] == original)) == {expected}
    assert len(result.train) == len(source)


@pytest.mark.parametrize(
    ("name", "column", "texts"),
    [
        ("other_units", "w", {"300 lb"}),
        ("other_units", "fee", {"€40", "¥5000"}),
        ("status_words", "score", {"pending", "withdrawn"}),
    ],
)
def test_unparsed_cell_is_verbatim_and_reported(name, column, texts):
    original, cleaned = read_source(name)[column], clean_case(name).cleaned[column]
    is_unparsed = original.is_in(list(texts))
    assert cleaned.filter(is_unparsed).to_list() == original.filter(is_unparsed).to_list()
    assert texts <= list_reported_values(name, column)


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("true_extremes", ["wait_minutes", "rain_mm", "household_size"]),
        ("rare_categories", ["city", "drug", "job"]),
        ("unknown_answers", ["country", "answer"]),
    ],
)
def test_plausible_value_is_unchanged_in_every_table(name, columns):
    assert_verbatim(name, *columns)
    assert clean_case(name).train[columns].equals(clean_case(name).cleaned[columns])
    assert "applied" not in clean_case(name).findings["status"]


@pytest.mark.parametrize(("name", "column"), [("two_portlands", "state"), ("one_witness", "fuel")])
def test_uncertain_deduction_leaves_the_value_missing(name, column):
    assert read_source(name)[column].has_nulls()
    assert_verbatim(name, column)


def test_postcodes_are_never_clipped_scaled_or_averaged():
    result = clean_case("postcode_clipped", target="price")
    assert_verbatim("postcode_clipped", "postcode", target="price")
    assert result.changes.filter(column="postcode", action="edit").is_empty()


@pytest.mark.parametrize(("name", "row_count"), [("survey_rows", 300), ("distinct_orders", 150)])
def test_rows_with_distinct_identifiers_are_not_duplicates(name, row_count):
    assert len(clean_case(name).train) == row_count
    assert "duplicate" not in clean_case(name).findings["kind"]


def score_lightgbm(train, test):
    def encode_features(frame):
        names = [name for name in train.columns if name != "no_show"]
        is_male = pl.col("sex").cast(pl.String).is_in(["M", "1"])  # as typed, or its code
        return frame.select(names).with_columns(is_male).cast(pl.Float64).to_numpy()

    model = lightgbm.LGBMClassifier(n_estimators=200, learning_rate=0.04, n_jobs=1, verbose=-1)
    model.fit(encode_features(train), train["no_show"])
    return roc_auc_score(test["no_show"], model.predict_proba(encode_features(test))[:, 1])


def test_correct_labels_are_kept_and_lightgbm_is_no_worse(tmp_path):
    result = clean_case("true_labels_dropped", target="no_show")
    assert len(result.train) >= 0.95 * 3200
    result.save(tmp_path)
    parts = pl.read_csv(tmp_path / "split.csv")["part"]
    raw = pl.read_csv(SAFETY_CASES / "true_labels_dropped.csv", try_parse_dates=True)
    baseline_score = score_lightgbm(raw.filter(parts != "test"), raw.filter(parts == "test"))
    assert score_lightgbm(result.train, result.test) >= baseline_score - 0.01


def test_shareable_files_contain_no_rare_strings(tmp_path):
    result = clean_case("personal_values", target="ill")
    result.save(tmp_path)
    with zipfile.ZipFile(tmp_path / "recipe.pulcro") as archive:
        text = (
            archive.read("recipe.json").decode() + result.plan + result.knowledge + result.ontology
        )
    counts = read_source("personal_values")["email"].value_counts()
    rare_addresses = counts.filter(pl.col("count") < 3)["email"]
    assert len(rare_addresses) > 50
    assert [address for address in rare_addresses if address in text] == []


@pytest.mark.usefixtures("disable_scoring")
@pytest.mark.parametrize("path", sorted(VALUE_CASES.glob("*.json")), ids=lambda path: path.stem)
def test_value_case_has_its_expected_result(path):
    case = json.loads(path.read_text(encoding="utf-8"))
    (data,) = (other for other in path.parent.glob(f"{path.stem}.*") if other != path)
    result = pulcro.clean(data, target=case["options"][1], resources="low")
    if data.suffix == ".xlsx":
        source = fastexcel.read_excel(data).load_sheet(0, dtypes="string").to_polars()
    else:
        source = pl.read_csv(data, infer_schema=False)
    assert len(result.cleaned) == case["row_count"]
    assert set(case.get("kept_columns", ())) <= set(result.cleaned.columns)
    if len(result.cleaned) != len(source):  # tests/tables/reading checks header and subtotal rows
        return
    suggested = result.findings.filter(status="suggested")
    suggestions = {
        (row, name): text for row, name, text in suggested["row", "column", "suggestion"].rows()
    }
    for name, original in source.to_dict().items():
        expected = case.get("cells", {}).get(name, {})
        for row, (value, text) in enumerate(
            zip(to_strings(result.cleaned[name]), original, strict=True)
        ):
            if name in case.get("unchanged", ()):
                assert value == text
            elif str(row) not in expected:
                assert is_same_value(value, text)
            elif path.stem not in AMBIGUOUS_CASES:
                assert is_same_value(value, expected[str(row)])
            else:
                assert is_same_value(value, text)
                tolerance = AMBIGUOUS_CASES[path.stem]
                assert float(suggestions[row, name]) == pytest.approx(
                    expected[str(row)], abs=tolerance
                )
