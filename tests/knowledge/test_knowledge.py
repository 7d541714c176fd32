"""Knowledge files, and the repair that enforces them."""

import tomllib
from datetime import date

import polars as pl
import pytest
from samples import make_mixed_frame, read_csv_rows, run_cli, run_plan

import pulcro
from pulcro.examples import write_members

pytestmark = pytest.mark.filterwarnings("ignore::pulcro.PulcroWarning")

VISITS = pl.DataFrame(
    {
        "Birth date": ["1990-06-15", "2000-02-29", "1985-12-01", "1970-01-20"],
        "visit": ["2024-06-14", "2024-03-01", "1984-01-01", "2024-05-05"],
        "age": ["33", "42", "950", None],
        "sex": ["M", " female", "femme", "robot"],
        "net": [0.1, 10.0, 5.0, 7.0],
        "tax": [0.2, 2.0, 777.0, 1.0],
        "total": [0.3, 21.0, 6.0, None],
    }
)


def apply_constraints(frame=VISITS, target=None, **knowledge):
    return run_plan(frame, "repair.constraints", target=target, knowledge=knowledge)


def index_changes(result):
    return {
        (record["row"], record["column"]): record for record in result.changes.iter_rows(named=True)
    }


def test_codes_synonyms_categories_and_ranges():
    sex = {"levels": ["male", "female"], "synonyms": {"male": "m", "female": ["F", "Femme"]}}
    columns = {"AGE": {"minimum": 0, "maximum": 120}, "sex": sex, "tax": {"missing": 777}}
    result = apply_constraints(columns=columns)
    assert result.cleaned["age"].to_list() == [33, 42, None, None]
    assert result.cleaned["sex"].to_list() == ["male", "female", "female", None]
    assert result.cleaned["tax"].to_list() == [0.2, 2.0, None, 1.0]
    assert index_changes(result)[2, "age"]["reason"] == "It must be at least 0 and at most 120."


def test_missing_code_applies_to_free_text():
    notes = pl.DataFrame({"note": ["Came early, left late", "See above", "Paid in cash"], "n": 1})
    knowledge = {"note": {"type": "text", "missing": "see above"}}
    assert apply_constraints(notes, columns=knowledge).cleaned["note"].is_null().to_list() == [
        0,
        1,
        0,
    ]


def test_equation_repairs_value_unless_operand_is_sentinel():
    result = apply_constraints(
        columns={"tax": {"missing": [777]}}, rule=[{"check": "total = net + tax"}]
    )
    assert result.cleaned["total"].to_list() == [0.3, 12.0, 6.0, 8.0]
    assert (
        index_changes(result)[3, "total"]["reason"] == "It follows from the rule total = net + tax."
    )


def test_rules_apply_sequentially():
    rules = [{"check": "visit >= birth_date"}, {"check": "age == years(`Birth date`, visit)"}]
    result = apply_constraints(rule=rules)
    assert result.cleaned["visit"].is_null().to_list() == [False, False, True, False]
    assert result.cleaned["age"].to_list() == [33, 24, 950, 54]


def test_blame_and_tolerance():
    rule = {"check": "total == net + tax", "blame": ["net", "tax"], "tolerance": 9}
    assert apply_constraints(rule=[rule]).cleaned["net"].to_list() == [0.1, 10.0, None, 7.0]


def test_date_limits():
    limits = {"visit": {"minimum": date(2024, 1, 1), "maximum": date(2024, 5, 5)}}
    assert apply_constraints(columns=limits).cleaned["visit"].is_null().to_list() == [1, 0, 1, 0]


def test_rule_on_target_is_only_reported():
    frame = make_mixed_frame(60, regression=True)
    knowledge = {"rule": [{"check": "width == y / 2"}]}
    result = pulcro.clean(frame, "y", knowledge=knowledge, mode="rules", holdout=0)
    assert result.cleaned["width"].equals(frame["width"])
    assert len(result.findings.filter(kind="inconsistent")) == 60


def test_recipe_replays_without_knowledge_file(tmp_path):
    (tmp_path / "knowledge.toml").write_text(
        '[columns.sex]\nnames = "gender"\nsynonyms.male = ["M", "homme"]\n'
        '[[rule]]\ncheck = "total == net + tax"\n'
    )
    run_plan(VISITS, "repair.constraints", knowledge=tmp_path / "knowledge.toml").save(
        tmp_path / "out"
    )
    (tmp_path / "knowledge.toml").unlink()
    new = VISITS.head(1).with_columns(sex=pl.lit("HOMME"), total=9.0).rename({"sex": "Gender"})
    cleaned = pulcro.load(tmp_path / "out" / "recipe.pulcro").apply(new)
    assert cleaned.select("sex", "total").row(0) == ("male", 0.3)


def test_options_override_declared_roles_and_types():
    columns = {"y": {"role": "target"}, "side": {"role": "ignored"}, "shoots": {"type": "category"}}
    columns["height"] = {"role": "identifier"}

    def get_roles_and_types(**options):
        summary = pulcro.diagnose(
            make_mixed_frame(60), knowledge={"columns": columns}, **options
        ).summary
        return {column["name"]: (column["role"], column["type"]) for column in summary["columns"]}

    assert get_roles_and_types()["y"][0] == "target"
    assert get_roles_and_types()["shoots"] == ("feature", "category")
    assert get_roles_and_types()["height"][0] == "identifier"
    assert get_roles_and_types(target="side")["y"][0] == "feature"


def test_declarations_override_inferred_repairs():
    frame = make_mixed_frame(400).with_columns(
        soil=pl.when(pl.int_range(400) % 50 == 0)
        .then(pl.lit("N/A"))
        .when(pl.int_range(400) == 1)
        .then(pl.lit("laom"))
        .when(pl.int_range(400) == 2)
        .then(pl.lit("clays"))
        .otherwise("soil"),
        width=pl.when(pl.int_range(400) == 3).then(5555.0).otherwise("width"),
        depth=pl.when(pl.int_range(400) == 4)
        .then(pl.lit("2 inches"))
        .otherwise(pl.col("depth").cast(pl.String)),
    )
    columns = {
        "soil": {"levels": ["clay", "clays", "loam", "sand", "N/A"]},
        "width": {"missing": 5555},
        "depth": {"unit": "cm"},
    }
    result = pulcro.diagnose(frame, knowledge={"columns": columns})
    repairs = result.findings.filter(pl.col("kind").is_in(["variant", "disguised", "malformed"]))
    assert set(repairs.select("value", "suggestion").rows()) == {
        ("laom", "loam"),
        ("5555", None),
        ("2 inches", "5.08"),
    }


def make_hierarchy(*columns, **members):
    return {"columns": list(columns), "members": members}


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"columns": {"agee": {}}}, 'no column "agee". Did you mean "age"'),
        ({"columns": {"age": {"max": 3}}}, '"max" in "columns" "age" is unknown.*"maximum"'),
        ({"columns": {"age": {"maximum": "old"}}}, '"age" has an invalid "maximum"'),
        ({"columns": {"age": {"minimum": 5, "maximum": 1}}}, 'conflict: "age" cannot lie'),
        ({"columns": {"sex": {"minimum": 5}}}, '"sex" is declared as a number column'),
        ({"columns": {"age": {}, "x": {"names": "age"}}}, 'conflict: "age" and "x"'),
        ({"columns": {"sex": {"synonyms": {"a": "m", "b": "M"}}}}, '"M" stands for both'),
        ({"columns": {"sex": {"levels": "a", "missing": "A"}}}, "both a category and a code"),
        ({"columns": {n: {"role": "target"} for n in ("age", "sex")}}, "the role target"),
        ({"rules": []}, 'Did you mean "rule"'),
        ({"rule": {"check": "1"}}, r"\[\[rule\]\]"),
        ({"rule": [{"check": "totl > 0"}]}, 'no column "totl".*in the rule'),
        ({"rule": [{"check": "total > sex"}]}, '"sex" is a text where a number'),
        ({"rule": [{"check": "total > 0", "blame": "net"}]}, "does not name it"),
        ({"format": 2}, "newer pulcro"),
        ({"hierarchy": [make_hierarchy("sex", "nowhere")]}, 'no column "nowhere"'),
        (
            {"hierarchy": [make_hierarchy("sex", "age"), make_hierarchy("age", "sex")]},
            "cycle.*lies under",
        ),
        (
            {"hierarchy": [make_hierarchy("sex", "kind", kind={"a": "M", "b": "m"})]},
            '"M" lies under both',
        ),
        (
            {
                "hierarchy": [
                    make_hierarchy("sex", "b", "c", b={"b1": "M"}, c={"c1": "b1"}),
                    make_hierarchy("sex", "c", c={"c2": "M"}),
                ]
            },
            'sex "M" lies under both c "c1" and "c2"',
        ),
    ],
)
def test_invalid_knowledge_raises_specific_error(knowledge, message):
    with pytest.raises(pulcro.PulcroError, match=message):
        apply_constraints(**knowledge)


def test_edited_template_is_accepted_and_not_overwritten(tmp_path):
    data, output_directory = write_members(tmp_path), tmp_path / "out"
    knowledge_path = output_directory / "knowledge.toml"
    assert run_cli("diagnose", data, "--target", "left", "--out", output_directory).status == 0
    text = knowledge_path.read_text("utf-8")
    template = tomllib.loads(text)["columns"]
    assert template["member_id"] == {"role": "identifier"}
    assert template["visits_per_month"]["missing"] == ["-999"]
    assert '# "Prmium" may be a synonym of "Premium"' in text
    assert template["age"]["minimum"] == 0

    edited_text = text + '[[rule]]\ncheck = "age < 70"\n'
    knowledge_path.write_text(edited_text, "utf-8")
    rerun = run_cli("diagnose", data, "--out", output_directory, "--knowledge", knowledge_path)
    assert rerun.status == 0, rerun.err
    assert knowledge_path.read_text("utf-8") == edited_text
    invalid = [
        record
        for record in read_csv_rows(output_directory / "findings.csv")
        if record["kind"] == "invalid"
    ]
    # Exclude scale errors, which have the same kind.
    rule_reasons = {record["reason"] for record in invalid if "too large" not in record["reason"]}
    assert rule_reasons == {"It breaks the rule age < 70."}


def test_template_escapes_names_and_categories(tmp_path):
    name = 'a"b\n[[rule]]\x7f #'
    frame = (
        make_mixed_frame(200)
        .with_columns(pl.col("soil").replace("clay", "cl\nay\\"))
        .rename({"soil": name})
    )
    frame = frame.with_columns(kind=pl.col(name).replace("sand", "loam"))
    (tmp_path / "template.toml").write_text(pulcro.diagnose(frame).knowledge, "utf-8")
    result = run_plan(frame, "repair.constraints", knowledge=tmp_path / "template.toml")
    assert result.changes.is_empty()
    assert "rule" not in tomllib.loads((tmp_path / "template.toml").read_text("utf-8"))


@pytest.mark.parametrize(
    ("cells", "spec"),
    [
        (["99.90", "1.5", "2"], {"missing": ["99.90"]}),
        (["99,9", "1,5", "2"], {"missing": ["99,9"]}),
        (["01/01/1900", "25/03/2020", "26/03/2020"], {"missing": ["01/01/1900"]}),
        (["99", "01", "02"], {"levels": [1, 2]}),
        (["-1", "1", "2"], {"minimum": "0"}),
    ],
)
def test_declared_values_are_parsed_like_cells(cells, spec):
    knowledge = {"columns": {"x": spec}}
    result = run_plan(pl.DataFrame({"x": cells}), "repair.constraints", knowledge=knowledge)
    assert result.cleaned["x"].is_null().to_list() == [True, False, False]


@pytest.mark.parametrize(
    ("knowledge", "message"),
    [
        ({"rule": [{"check": 'sex == "F"'}]}, 'Write "female"'),
        ({"rule": [{"check": 'sex in ["femal"]'}]}, "not a category"),
        (
            {"hierarchy": [{"columns": ["x", "sex"], "members": {"Sex": {"mal": "a"}}}]},
            "not a category",
        ),
    ],
)
def test_unknown_category_raises(knowledge, message):
    sex = {"levels": ["male", "female"], "synonyms": {"female": "F"}}
    frame = pl.DataFrame({"sex": ["male", "F"], "x": ["a", "b"]})
    with pytest.raises(pulcro.PulcroError, match=message):
        run_plan(frame, "repair.constraints", knowledge=knowledge | {"columns": {"sex": sex}})


def test_warns_when_constraints_empty_column():
    frame, knowledge = pl.DataFrame({"a": range(30)}), {"rule": [{"check": "a > 25"}]}
    result = run_plan(frame, "repair.constraints", knowledge=knowledge)
    assert any('Most of "a" was set to missing' in notice for notice in result.notices)
