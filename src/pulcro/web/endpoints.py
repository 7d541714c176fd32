"""The two kinds of endpoint of a project: a view renders its state, and an action changes it."""

from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlencode

from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import Request
from starlette.responses import JSONResponse, Response

from pulcro.errors import PulcroError
from pulcro.web.form_data import Form
from pulcro.web.project_state import ProjectState
from pulcro.web.rendering import redirect_to, render_template
from pulcro.web.session import Session
from pulcro.web.stage_cache import CacheMiss, StageError
from pulcro.web.workspace import Workspace

type Endpoint = Callable[[Request], Awaitable[Response]]
type Query = Mapping[str, str]
type Context = dict[str, Any]
# It returns the template's context, or the name of the page to go to instead.
type View = Callable[[ProjectState, Query], Context | str]

JOB_WAIT_TIMEOUT = 0.2  # seconds to wait for a job, so that a short one shows no progress page


@dataclass(frozen=True)
class Action:
    """A change that runs as a job. It returns a candidate that it has checked, or raises."""

    change: Callable[[ProjectState, Form], ProjectState]
    title: str
    page: str  # shows an error, and by default the result
    next_page: str | None = None


def get_workspace(request: Request) -> Workspace:
    workspace: Workspace = request.app.state.workspace
    return workspace


def get_session(request: Request) -> Session:
    workspace, key = get_workspace(request), request.path_params["key"]
    if not workspace.has_project(key):
        raise HTTPException(404, "The project may have been deleted.")
    try:
        return workspace.open_session(key)
    except PulcroError as error:
        raise HTTPException(409, f"The project cannot be opened. {error}") from error


def start_computation(session: Session, title: str, read: Callable[[ProjectState], Any]) -> None:
    """Start a job that computes the stages which `read` needs."""

    def compute_stages(state: ProjectState) -> ProjectState:
        with suppress(StageError):  # `read` raises it again from the cache
            read(state)
        return state

    session.start_job(title, compute_stages)


async def wait_for_job(session: Session, timeout: float | None = JOB_WAIT_TIMEOUT) -> None:
    if job := session.job:
        await run_in_threadpool(job.join, timeout)


def make_view_endpoint(name: str, view: View) -> Endpoint:
    """Wrap `view` as an endpoint that renders the template `name`, or the progress of a job."""

    async def handle_request(request: Request) -> Response:
        session, query = get_session(request), request.query_params
        while not (job := session.job):
            state = session.get_page_state(name)
            try:
                if isinstance(context := view(state, query), str):
                    return redirect_to(f"{session.url}/{context}")
                return render_template(request, name, session=session, state=state, **context)
            except PulcroError as error:
                session.report_error(str(error))
            except CacheMiss as miss:
                session.draft = None if state is not session.state else session.draft
                if not session.has_failed:
                    start_computation(session, miss.title, lambda state: view(state, query))
                    await wait_for_job(session)
                    continue
            return render_template(request, "failure", session=session, view=name)
        return render_template(request, "progress", session=session, view=name, job=job)

    return handle_request


def make_action_endpoint(action: Action) -> Endpoint:
    async def handle_request(request: Request) -> Response:
        session, form = get_session(request), Form({}, {})
        page = request.query_params.get("from", action.page)
        try:
            form = await Form.from_request(request, session.directory)
            session.check_revision(form.get_int("revision"))
        except PulcroError as error:
            session.remove_unused_files(form.uploads)
            session.messages.append(("bad", str(error)))
            return redirect_to(f"{session.url}/{page}")
        session.has_failed, session.last_form_values = False, form.values
        session.start_job(
            action.title, lambda state: action.change(state, form), action.page, form.uploads
        )
        await wait_for_job(session)
        next_page = form.get_text("then") or action.next_page or action.page
        return redirect_to(f"{session.url}/wait?{urlencode({'then': next_page, 'from': page})}")

    return handle_request


async def show_progress(request: Request) -> Response:
    """Show the progress of an action, and then go to the page for its success or failure."""
    session, query = get_session(request), request.query_params
    if job := session.job:
        view = query.get("from", "").partition("?")[0]
        return render_template(request, "progress", session=session, view=view, job=job)
    page = query.get("from" if session.has_failed else "then", "")
    session.has_failed = False
    return redirect_to(f"{session.url}/{page}")


async def get_status(request: Request) -> Response:
    job = get_session(request).job
    return JSONResponse(job and {"message": job.progress_message, "seconds": job.elapsed_seconds})


async def cancel_job(request: Request) -> Response:
    session = get_session(request)
    session.cancel_job()
    return redirect_to(f"{session.url}/{request.query_params.get('from', '')}")


async def retry_page(request: Request) -> Response:
    """Discard any draft and the cached errors, so that the page computes its stages again."""
    session = get_session(request)
    if not session.job:
        session.draft = None
        session.state.cache.clear_errors()
    return redirect_to(f"{session.url}/{request.query_params.get('from', '')}")
