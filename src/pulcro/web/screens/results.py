"""The Profile and Result screens, and the downloads."""

from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import FileResponse, Response

from pulcro.errors import PulcroError
from pulcro.pipeline.engine import validate_format
from pulcro.tables.writing import serialize_log
from pulcro.web.endpoints import Context, Query, get_session, start_computation, wait_for_job
from pulcro.web.form_data import Form
from pulcro.web.outputs import ARCHIVE_NAME, ResultView
from pulcro.web.pagination import TablePage
from pulcro.web.project_state import ProjectState
from pulcro.web.stage_cache import CacheMiss


def show_profile(state: ProjectState, query: Query) -> Context | str:
    return _build_report_context(state.get_diagnosis(), query)


def show_result(state: ProjectState, query: Query) -> Context | str:
    if not state.is_finished:
        return {"result_view": None}
    context = {"downloads": state.get_downloads(), "archive": ARCHIVE_NAME}
    return _build_report_context(state.get_result()[1], query) | context


def finish_cleaning(state: ProjectState, form: Form) -> ProjectState:
    """Compute the result in the requested format, and record that the user has seen its score."""
    project, key = state.project, state.result_key
    output_format = validate_format(form.get_text("format") or project.output_format)
    state = state.with_changes(output_format=output_format)
    state.get_downloads()
    new_scored_keys = [key] if state.get_result()[0].score else []
    return state.with_changes(
        finished_keys=tuple(dict.fromkeys([*project.finished_keys, key])),
        scored_keys=tuple(dict.fromkeys([*project.scored_keys, *new_scored_keys])),
    )


async def download_file(request: Request) -> Response:
    """Send a file of the current state, after computing it if necessary."""
    session, name = get_session(request), request.path_params["name"]
    while True:
        try:
            return _build_download(session.state, name)
        except PulcroError as error:
            raise HTTPException(409, str(error)) from error
        except CacheMiss as miss:
            if session.has_failed:
                raise HTTPException(409, " ".join(m[1] for m in session.take_messages())) from None
            if not session.job:
                start_computation(session, miss.title, lambda state: _build_download(state, name))
            await wait_for_job(session, None)


def _build_download(state: ProjectState, name: str) -> Response:
    project = state.project
    if project.data and name in ("decisions.csv", "plan.toml"):
        if name == "plan.toml":
            content = state.get_plan_text().encode()
        else:
            table = state.get_cleaner().context.analysis.table
            content = serialize_log(project.decisions.export_table(table), header=True)
        headers = {"Content-Disposition": f'attachment; filename="{name}"'}
        return Response(content, headers=headers, media_type="application/octet-stream")
    files = state.get_downloads().files if state.is_finished else {}
    if name not in files and project.batch.data and (project.batch.recipe or state.is_finished):
        files = state.get_applied_batch().downloads.files
    if name not in files:
        raise HTTPException(404, "The project has changed since that file was offered.")
    return FileResponse(files[name], filename=name)


def _build_report_context(result_view: ResultView, query: Query) -> Context:
    """Return the context for the requested section or table of the report."""
    tab = query.get("part", "")
    table = result_view.tables.get(tab.removesuffix("-table")) if tab.endswith("-table") else None
    table_page = None if table is None else TablePage.from_table(table, query)
    return {
        "result_view": result_view,
        "tab": tab if table_page or tab in result_view.sections else "",
        "table_page": table_page,
    }
