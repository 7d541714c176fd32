"""The home page: new projects, and the list of stored ones."""

import zipfile
from collections.abc import Sequence
from pathlib import Path

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import Response

from pulcro import api, examples
from pulcro.errors import PulcroError
from pulcro.runtime.temp_directories import LockedTempDirectory
from pulcro.web.endpoints import get_session, get_workspace
from pulcro.web.form_data import Form
from pulcro.web.project import Batch, Project
from pulcro.web.rendering import redirect_to, render_template
from pulcro.web.uploads import InputFile, use_file_names


async def show_index(request: Request) -> Response:
    """Open the project of the command line's files, which is created on first use."""
    workspace = get_workspace(request)
    if not workspace.initial_paths:
        return await show_home(request)
    data = tuple(InputFile(name=str(path.resolve())) for path in workspace.initial_paths)
    for entry in workspace.list_projects():
        if entry.header and entry.header.data == data:
            return redirect_to(f"{workspace.root}/t/{entry.key}/")
    return _create_project(request, workspace.create_directory(), Project(data=data))


async def show_home(request: Request, error: str | None = None) -> Response:
    entries = get_workspace(request).list_projects()
    alerts = [("bad", error)] if error else []
    return render_template(request, "home", 400 if error else 200, entries=entries, alerts=alerts)


async def show_error(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    return render_template(request, "error", error.status_code, error=error)


async def resume_project(request: Request) -> Response:
    """Go to the screen at which the work on a project stopped."""
    session = get_session(request)
    project = session.project
    conditions = {
        "apply": not project.data,
        "result": session.state.is_finished,
        "tasks": project.task_index or project.choices or project.plan is not None,
        "review": len(project.decisions),
        "profile": project.is_confirmed,
    }
    page = next((page for page, holds in conditions.items() if holds), "read")
    return redirect_to(f"{session.url}/{page}")


async def upload_files(request: Request) -> Response:
    workspace = get_workspace(request)
    directory = workspace.create_directory()
    try:
        form = await Form.from_request(request, directory)
        files = form.files.get("data", ())
        recipe, data = await run_in_threadpool(split_recipe, files, directory)
        if not (recipe or data):
            raise PulcroError("No file was given. Choose a file, or several with the same columns.")
    except BaseException as error:  # also if the upload was too large or was aborted
        workspace.delete_project(directory.name)
        if not isinstance(error, PulcroError):
            raise
        return await show_home(request, str(error))
    project = Project(batch=Batch(recipe=recipe, data=data)) if recipe else Project(data=data)
    return _create_project(request, directory, project)


async def open_example(request: Request) -> Response:
    directory = get_workspace(request).create_directory()
    with LockedTempDirectory(directory) as temp_directory:
        path = examples.write_members(temp_directory, for_review=True)
        with path.open("rb") as content:
            file = InputFile.from_stream(path.name, content, directory)
    return _create_project(request, directory, Project(data=(file,), options={"target": "left"}))


async def delete_project(request: Request) -> Response:
    workspace, key = get_workspace(request), request.path_params["key"]
    try:
        if workspace.has_project(key):
            workspace.delete_project(key)
    except PulcroError as error:
        return await show_home(request, f"The project cannot be deleted. {error}")
    return redirect_to(f"{workspace.root}/home")


def split_recipe(
    files: Sequence[InputFile], directory: Path
) -> tuple[InputFile | None, tuple[InputFile, ...]]:
    """Return the recipe among `files`, once it has been loaded without error, and the tables."""
    recipes = [file for file in files if _is_recipe(file.name, file.get_path(directory))]
    tables = tuple(file for file in files if file not in recipes)
    if len(recipes) > 1:
        raise PulcroError("Several of the files are recipes. Choose one.")
    if len({file.name for file in tables}) < len(tables):
        raise PulcroError("Two of the files have the same name. Rename one.")
    for file in tables:
        if file.name.lower().endswith(".toml"):
            raise PulcroError(
                f'"{file.name}" is not a table. Open its table first, and then give it as '
                "--knowledge, or under --plan."
            )
    with use_file_names(recipes, directory):
        for file in recipes:
            api.load(file.get_path(directory))
    return next(iter(recipes), None), tables


def _is_recipe(name: str, path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as archive:
            return archive.namelist() == ["recipe.json"] or name.lower().endswith(".pulcro")
    except zipfile.BadZipFile, OSError, ValueError, NotImplementedError:
        return name.lower().endswith(".pulcro")


def _create_project(request: Request, directory: Path, project: Project) -> Response:
    return redirect_to(f"{get_workspace(request).create_session(directory, project).url}/")
