"""Tracking of the input lines that did not become rows."""

from collections import defaultdict
from collections.abc import Sequence, Sized

from pulcro.core.table import IntArray
from pulcro.errors import PulcroError
from pulcro.runtime.notices import emit_notice
from pulcro.tables.raw_table import SkippedLine

MAX_LISTED = 5


class SkippedLines:
    """Collects skipped lines with their raw text, and reports them in notices on `close`."""

    def __init__(self, file: str, keep_rows: bool = False) -> None:
        self.file = file
        self.keep_rows = keep_rows  # if true, `close` raises unless `lost_rows` is empty
        self.lost_rows: list[int] = []  # line numbers
        self.issues: dict[int, tuple[str, str]] = {}

    def add_line(self, line: int, text: str, issue: str, *, is_row: bool = True) -> None:
        """Record a skipped line. `issue` completes "Line 7 ...", as in "has 4 fields, not 3"."""
        self.issues[line] = text, issue
        if is_row:
            self.lost_rows.append(line)

    def close(self) -> tuple[SkippedLine, ...]:
        if self.keep_rows and (lost_lines := sorted(self.lost_rows)):
            raise PulcroError(
                f"{format_line_numbers(lost_lines)} would be missing from the output: line "
                f"{lost_lines[0]} {self.issues[lost_lines[0]][1]}. A recipe returns one row for "
                "each input row, so correct or delete "
                f"{'that line' if len(lost_lines) == 1 else 'those lines'}."
            )
        entries = []
        entries_by_issue: dict[str, list[SkippedLine]] = defaultdict(list)
        for line, (text, issue) in sorted(self.issues.items()):
            reason = f"Line {line} {issue}{',' * (',' in issue)} and was skipped."
            entries.append(SkippedLine(self.file, line, text, reason))
            entries_by_issue[issue].append(entries[-1])
        for issue, group in list(entries_by_issue.items())[:MAX_LISTED]:
            if len(group) <= MAX_LISTED:
                for entry in group:
                    emit_notice(entry.reason)
            else:
                lines = format_line_numbers([entry.line for entry in group])
                emit_notice(f"{lines} were skipped: each {issue}.")
        if unlisted_lines := [
            entry.line for group in list(entries_by_issue.values())[MAX_LISTED:] for entry in group
        ]:
            emit_notice(
                f"{format_line_numbers(sorted(unlisted_lines))} {conjugate_be(unlisted_lines)} "
                "skipped too: see the findings."
            )
        return tuple(entries)

    def raise_if_majority(self, row_count: int, hint: str) -> None:
        """Raise if more lines were skipped than read, which suggests wrong read options."""
        if len(self.issues) > (max(row_count, MAX_LISTED) if row_count else 0):
            line = min(self.issues)
            raise PulcroError(
                f"{len(self.issues):,} of its {len(self.issues) + row_count:,} rows cannot be "
                f"read: line {line} {self.issues[line][1]}. {hint}"
            )


def format_line_numbers(lines: Sequence[int] | IntArray) -> str:
    """Format `lines` for the start of a sentence.

    >>> format_line_numbers([4]), format_line_numbers([1, 2, 3]), format_line_numbers([2, 9])
    ('Line 4', 'Lines 1 to 3', 'Lines 2 and 9')
    """
    if len(lines) == 1:
        return f"Line {lines[0]}"
    if len(lines) > 2 and lines[-1] - lines[0] == len(lines) - 1:
        return f"Lines {lines[0]} to {lines[-1]}"
    labels = [str(line) for line in lines[:MAX_LISTED]]
    if len(lines) > MAX_LISTED:
        labels.append(f"{len(lines) - MAX_LISTED:,} more")
    return f"Lines {', '.join(labels[:-1])} and {labels[-1]}"


def conjugate_be(lines: Sized) -> str:
    return "was" if len(lines) == 1 else "were"
