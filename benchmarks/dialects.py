"""Compare delimiter detection with CleverCSV and `csv.Sniffer`, for accuracy and CPU time.

Usage: python benchmarks/dialects.py [RAW_DIRECTORY]

The inputs are the files in tests/cases, each also rewritten with three other delimiters, and the
public files of `RAW_DELIMITERS` that are in RAW_DIRECTORY.
"""

import csv
import io
import sys
import time
from pathlib import Path

import clevercsv

from pulcro.runtime.notices import collect_notices
from pulcro.tables.raw_table import ReadOptions
from pulcro.tables.reading.dialects import detect_dialect
from pulcro.tables.reading.read_context import ReadContext

CASES_DIRECTORY = Path(__file__).parents[1] / "tests" / "cases"
RAW_DELIMITERS = {
    "datatest.txt": ",",
    "bank.csv": ";",
    "AirQualityUCI.csv": ";",
    "hepatitis.data": ",",
    "german.data": " ",
    "yeast.data": " ",
    "NEW-DATA-2.T15.txt": " ",
    "bikes.csv": ";",
}
SAMPLE_LINES = 200  # given to the libraries; `detect_dialect` samples a similar number


def load_inputs(raw_directory):
    """Yield the name, the text and the expected delimiter of each input."""
    for path in sorted(CASES_DIRECTORY.glob("*.csv")):
        text = path.read_bytes().decode(errors="replace")
        if "semicolon" in path.name:
            yield path.name, text, ";"
            continue
        yield path.name, text, ","
        for delimiter in ";\t|":
            buffer = io.StringIO()
            csv.writer(buffer, delimiter=delimiter).writerows(csv.reader(io.StringIO(text, "")))
            yield f"{path.name} with {delimiter!r}", buffer.getvalue(), delimiter
    for name, delimiter in RAW_DELIMITERS.items() if raw_directory else ():
        yield name, (raw_directory / name).read_bytes().decode(errors="replace"), delimiter


def detect_with_pulcro(sample):
    with collect_notices():
        dialect, _ = detect_dialect(
            memoryview(sample.encode()), ReadContext("", ".csv", ReadOptions(), ReadOptions(), ())
        )
    return " " if dialect.is_whitespace_delimited else dialect.separator


def detect_with_clevercsv(sample):
    dialect = clevercsv.Detector().detect(sample)
    return dialect and dialect.delimiter


def detect_with_sniffer(sample):
    try:
        return csv.Sniffer().sniff(sample, delimiters=",;\t| ").delimiter
    except csv.Error:
        return None


def main():
    raw_directory = Path(sys.argv[1]) if len(sys.argv) > 1 else None
    inputs = [
        (name, "".join(text.splitlines(keepends=True)[:SAMPLE_LINES]), expected)
        for name, text, expected in load_inputs(raw_directory)
    ]
    for detect in detect_with_pulcro, detect_with_clevercsv, detect_with_sniffer:
        detect("a,b\n1,2\n")  # excludes import time
        start_time = time.process_time()
        failures = [name for name, sample, expected in inputs if detect(sample) != expected]
        milliseconds = 1000 * (time.process_time() - start_time) / len(inputs)
        print(
            f"{detect.__name__.removeprefix('detect_with_')}: {len(inputs) - len(failures)} of "
            f"{len(inputs)} correct, {milliseconds:.1f} ms of CPU time per file"
        )
        for name in failures:
            print(f"  wrong: {name}")


if __name__ == "__main__":
    main()
