"""The workspace: a private directory with one subdirectory for each project."""

import re
import secrets
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from pathlib import Path

from pulcro.errors import PulcroError
from pulcro.runtime.locks import FileLock
from pulcro.runtime.temp_directories import sweep_temp_directories
from pulcro.web.project import DOCUMENT_NAME, Project, ProjectHeader
from pulcro.web.project_state import ProjectState
from pulcro.web.session import Session
from pulcro.web.stage_cache import StageCache

MAX_UPLOAD_BYTES = 1_000_000_000  # per request
MAX_CACHED_PROJECTS = 3  # the tables of the others are computed again when they are needed
_KEY_PATTERN = re.compile(r"project-[0-9a-f]{8}")


@dataclass(frozen=True)
class ProjectEntry:
    key: str
    directory: Path
    modified: datetime
    header: ProjectHeader | None
    error: str | None = None  # why there is no `header`


@dataclass
class Workspace:
    directory: Path
    token: str
    initial_paths: Sequence[Path] = ()  # from the command line
    max_upload_bytes: int = MAX_UPLOAD_BYTES
    sessions: dict[str, Session] = field(default_factory=dict)  # the most recently used last
    _locks: dict[str, FileLock] = field(default_factory=dict)  # held while a project is open

    @property
    def root(self) -> str:
        return f"/{self.token}"

    def list_projects(self) -> list[ProjectEntry]:
        """Return the stored projects, the most recently changed first."""
        entries = []
        for path in self.directory.glob(f"*/{DOCUMENT_NAME}"):
            if _KEY_PATTERN.fullmatch(key := path.parent.name):
                modified = datetime.fromtimestamp(path.stat().st_mtime)
                try:
                    header, error = ProjectHeader.load(path.parent), None
                except PulcroError as load_error:
                    header, error = None, str(load_error)
                entries.append(ProjectEntry(key, path.parent, modified, header, error))
        return sorted(entries, key=lambda entry: entry.modified, reverse=True)

    def create_directory(self) -> Path:
        """Create the directory of a new project. It is listed once `create_session` is called."""
        directory = self.directory / f"project-{secrets.token_hex(4)}"
        directory.mkdir(mode=0o700)
        self._lock_project(directory.name)
        return directory

    def create_session(self, directory: Path, project: Project) -> Session:
        project.save(directory)
        return self.open_session(directory.name)

    def has_project(self, key: str) -> bool:
        return bool(_KEY_PATTERN.fullmatch(key)) and (self.directory / key / DOCUMENT_NAME).exists()

    def open_session(self, key: str) -> Session:
        if not (session := self.sessions.pop(key, None)):
            self._lock_project(key)
            directory = self.directory / key
            state = ProjectState(Project.load(directory), directory, StageCache())
            session = Session(f"{self.root}/t/{key}", state)
            # A killed process may have left these.
            session.remove_unused_files()
            sweep_temp_directories(directory)
        self.sessions[key] = session
        for idle_session in list(self.sessions.values())[:-MAX_CACHED_PROJECTS]:
            if not idle_session.job:
                idle_session.state.cache.entries.clear()
                idle_session.draft = None
        return session

    def delete_project(self, key: str) -> None:
        self._lock_project(key)
        self._close_project(key)
        (self.directory / key / DOCUMENT_NAME).unlink(missing_ok=True)
        shutil.rmtree(self.directory / key, ignore_errors=True)

    def close_all(self) -> None:
        for key in list(self._locks):
            self._close_project(key)

    def _lock_project(self, key: str) -> None:
        if key not in self._locks:
            if not (lock := FileLock(self.directory / key / "lock")).try_acquire():
                raise PulcroError("It is open in another pulcro. Stop that one, or continue there.")
            self._locks[key] = lock

    def _close_project(self, key: str) -> None:
        if session := self.sessions.pop(key, None):
            if job := session.job:
                session.cancel_job()
                job.join(2)  # so that it does not write into a directory that is being removed
            session.state.cache.entries.clear()
        self._locks.pop(key).release_lock()
