"""An open project. A change is computed and checked as a candidate before it is committed."""

import re
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from threading import RLock

from pulcro.errors import PulcroError, format_count
from pulcro.pipeline.decision_set import DecisionSet
from pulcro.pipeline.file_names import restore_file_names
from pulcro.runtime.notices import collect_notices
from pulcro.web.jobs import Job
from pulcro.web.project import Project
from pulcro.web.project_state import ProjectState
from pulcro.web.reconciliation import reconcile_state
from pulcro.web.uploads import STORED_NAME_PATTERN, InputFile, use_file_names

MAX_UNDO_COUNT = 50
STALE_PAGE_MESSAGE = (
    "That page was out of date, perhaps because of another tab, so nothing was done. This is the "
    "current state."
)

# It returns a candidate whose stages it has computed, or raises `PulcroError`.
type Change = Callable[[ProjectState], ProjectState]


class IncompleteChange(Exception):
    """A candidate that is invalid, but that the user can complete on `page`."""

    def __init__(self, state: ProjectState, page: str) -> None:
        self.state, self.page = state, page


@dataclass
class Session:
    url: str
    state: ProjectState
    draft: IncompleteChange | None = None  # it is never stored
    job: Job | None = None
    has_failed: bool = False  # the last job failed, and no page has shown that yet
    messages: list[tuple[str, str]] = field(default_factory=list)  # CSS class and text, shown once
    # the decisions before each recent answer, and the card that was answered
    undo_stack: deque[tuple[DecisionSet, str]] = field(
        default_factory=lambda: deque(maxlen=MAX_UNDO_COUNT)
    )
    last_form_values: Mapping[str, Sequence[str]] = field(default_factory=dict)
    lock: RLock = field(default_factory=RLock)  # a job commits from its own thread

    @property
    def project(self) -> Project:
        return self.state.project

    @property
    def directory(self) -> Path:
        return self.state.directory

    def get_page_state(self, page: str) -> ProjectState:
        """Return the state that `page` displays and edits."""
        return self.draft.state if self.draft and self.draft.page == page else self.state

    def check_revision(self, revision: int) -> None:
        if self.job or revision != self.project.revision:
            raise PulcroError(STALE_PAGE_MESSAGE)

    def report_error(self, text: str) -> None:
        self.messages.append(("bad", text))
        self.has_failed = True

    def take_messages(self) -> list[tuple[str, str]]:
        messages, self.messages, self.has_failed = self.messages, [], False
        return messages

    def commit_state(self, state: ProjectState) -> None:
        """Store the project of `state` if it differs, and only then make `state` current."""
        if state.project != self.project:
            state = state.with_changes(revision=self.project.revision + 1)
            state.project.save(self.directory)
            self.draft = None  # it extends the previous revision
        self.state = state.with_computation(False)

    def start_job(
        self, title: str, change: Change, page: str = "", uploads: Iterable[InputFile] = ()
    ) -> Job:
        """Run `change` on the state of `page` in the background, and commit its result."""
        stored_state, page_state = self.state, self.get_page_state(page)
        files = [*stored_state.project.iter_files(), *page_state.project.iter_files(), *uploads]

        def run_change() -> tuple[ProjectState | IncompleteChange, list[str]]:
            state = page_state.with_changes().with_computation(True)
            with use_file_names(files, self.directory), collect_notices() as notices:
                try:
                    if page_state is stored_state and state.project.data:
                        state = _try_reconciling(state)
                    return change(state), list(map(restore_file_names, notices))
                except IncompleteChange as draft:
                    return draft.with_traceback(None), []

        def finish_job(
            job: Job,
            outcome: tuple[ProjectState | IncompleteChange, list[str]] | None,
            error: str | None,
        ) -> None:
            with self.lock:
                if self.job is job:  # otherwise it was cancelled
                    try:
                        self._apply_outcome(outcome, error, page)
                    except OSError as save_error:
                        self.report_error(f"The project could not be saved: {save_error}.")
                    self.remove_unused_files(files)
                    self.job = None

        self.job = job = Job(title, run_change, finish_job)
        job.start()
        return job

    def cancel_job(self) -> None:
        with self.lock:
            if self.job:
                self.job.request_cancellation()
                self.job = None
                self.report_error("You cancelled the job. Nothing was changed.")

    def remove_unused_files(self, files: Iterable[InputFile] | None = None) -> None:
        """Delete those of `files`, or of all uploads, that no project or draft refers to."""
        states = [self.state, *([self.draft.state] if self.draft else [])]
        used_names = {file.stored_name for state in states for file in state.project.iter_files()}
        if files is None:
            names = [path.name for path in self.directory.iterdir()]
        else:
            names = [file.stored_name or "" for file in files]
        for name in names:
            if re.match(STORED_NAME_PATTERN, name) and name not in used_names:
                with suppress(OSError):  # on Windows, a cancelled job may have it open
                    (self.directory / name).unlink()

    def _apply_outcome(
        self,
        outcome: tuple[ProjectState | IncompleteChange, list[str]] | None,
        error: str | None,
        page: str,
    ) -> None:
        if outcome is None:
            self.report_error(f"{error} Nothing was changed.")
            return
        state, notices = outcome
        if isinstance(state, IncompleteChange):
            self.draft = IncompleteChange(state.state.with_computation(False), state.page)
            self.has_failed = True
            return
        old_project = self.project
        self.commit_state(state)
        if self.draft and self.draft.page == page:
            self.draft = None
        if self.project.decisions != old_project.decisions:
            self.undo_stack.clear()
        if (count := self.project.inactive_count - old_project.inactive_count) > 0:
            notices.append(
                f"{format_count(count, 'decision')} cannot apply to the table as it is now. They "
                "are kept, and take effect if the options make that possible."
            )
        self.messages += [("warn", text) for text in notices]


def _try_reconciling(state: ProjectState) -> ProjectState:
    """Reconcile `state`, whose input files may have changed. A page reports any cached error."""
    try:
        return reconcile_state(state)
    except PulcroError:
        return state
