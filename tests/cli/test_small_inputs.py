import json
import subprocess
import sys

import pulcro
from pulcro import examples

SCRIPT = """
import atexit, sys
from pulcro.cli import main
atexit.register(lambda: print(sorted({"sklearn", "lightgbm", "pandas"} & set(sys.modules))))
main()
"""


def test_the_worker_gives_the_score_of_the_library(tmp_path):
    X, y = examples.plants(wrong=4)
    X.with_columns(y).write_csv(path := tmp_path / "plants.csv")
    options = ["--plan", tmp_path / "plan.toml", "--model", "panel", "--jobs", "2"]
    options[1].write_text('[[step]]\nmethod = "transform.zscore"\n')
    command = [sys.executable, "-c", SCRIPT, "clean", path, "--target", y.name, *options]
    output = subprocess.check_output([*command, "--out", tmp_path / "out"], text=True)
    expected = pulcro.clean(path, y.name, plan=options[1], model="panel", jobs=1).summary["score"]
    assert output.splitlines()[-1] == "[]"
    assert json.loads((tmp_path / "out" / "summary.json").read_text())["score"] == expected
    assert expected["models"].keys() >= {"linear", "tree", "boosting"}
