"""Reproduce the source papers' studies, and compare the published scores with pulcro's.

python benchmarks/studies.py DATA_DIRECTORY [occupancy] [dqf4ct] [dcrm] [jeatrakul] [--write]
"""

import argparse
import re
from pathlib import Path

from papers import dcrm, dqf4ct, jeatrakul, occupancy
from papers.trials import TrialExecutor

PAGE_PATH = Path(__file__).parents[1] / "docs" / "studies.md"
STUDIES = {
    "occupancy": occupancy.build_tables,
    "dqf4ct": dqf4ct.build_tables,
    "dcrm": dcrm.build_tables,
    "jeatrakul": jeatrakul.build_tables,
}


def replace_table(name, table):
    """Replace the text between the two `name` markers in docs/studies.md with `table`."""
    pattern = rf"(<!-- {name} -->\n).*?(<!-- /{name} -->)"
    page, match_count = re.subn(
        pattern,
        lambda match: f"{match[1]}\n{table}\n\n{match[2]}",
        PAGE_PATH.read_text("utf-8"),
        flags=re.S,
    )
    if not match_count:
        raise SystemExit(f"{PAGE_PATH} lacks the markers <!-- {name} --> and <!-- /{name} -->.")
    PAGE_PATH.write_text(page, "utf-8")


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("directory", type=Path, help="directory of tables with a manifest.csv")
    parser.add_argument("studies", nargs="*", help=f"any of {', '.join(STUDIES)}; default: all")
    parser.add_argument("--write", action="store_true", help="write the tables to docs/studies.md")
    options = parser.parse_intermixed_args()
    if unknown_names := set(options.studies) - set(STUDIES):
        parser.error(f"unknown study {min(unknown_names)}; choose from {', '.join(STUDIES)}")
    with TrialExecutor(options.directory) as executor:
        for study in options.studies or STUDIES:
            for name, table in STUDIES[study](executor).items():
                print(f"## {name}\n\n{table}\n", flush=True)
                if options.write:
                    replace_table(name, table)
    if executor.failure_count:
        raise SystemExit(f"{executor.failure_count} trials failed: see the tracebacks above.")


if __name__ == "__main__":
    main()
