"""The route table. A view's name is the last segment of its URL, and its template."""

from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import BaseRoute, Mount, Route
from starlette.staticfiles import StaticFiles

from pulcro.report import html
from pulcro.web import endpoints
from pulcro.web.endpoints import Action, Context, Endpoint, Query, View
from pulcro.web.project_state import ProjectState
from pulcro.web.screens import home, new_rows, read, results, review, saved_work, tasks
from pulcro.web.stage_cache import StageError


def _require_table(view: View) -> View:
    """Wrap `view` so that it goes to the Read screen unless the table has been analyzed."""

    def show_or_redirect(state: ProjectState, query: Query) -> Context | str:
        try:
            if not (state.project.data and state.get_cleaner()):
                return "read"
        except StageError:
            return "read"
        return view(state, query)

    return show_or_redirect


async def _get_stylesheet(_: Request) -> Response:
    return Response(html.stylesheet(), media_type="text/css")


_VIEWS: dict[str, View] = {
    "read": read.show_table,
    "profile": _require_table(results.show_profile),
    "review": _require_table(review.show_review),
    "decisions": _require_table(saved_work.show_decisions),
    "tasks": _require_table(tasks.show_tasks),
    "plan": _require_table(tasks.show_plan),
    "result": _require_table(results.show_result),
    "apply": new_rows.show_new_rows,
}
_ACTIONS = {
    "configure": Action(read.set_options, "Reading the table", "read"),
    "remove-decision": Action(saved_work.remove_decision, "Removing the decision", "decisions"),
    "load-decisions": Action(saved_work.load_decisions, "Loading the decisions", "decisions"),
    "load-plan": Action(saved_work.load_plan, "Loading the plan", "decisions", "plan"),
    "edit-plan": Action(saved_work.edit_plan, "Running the plan", "plan"),
    "choose": Action(tasks.choose_steps, "Evaluating on the training rows", "tasks"),
    "continue": Action(tasks.continue_tasks, "Finding the next applicable task", "tasks"),
    "open": Action(tasks.open_task, "Opening the task", "tasks"),
    "finish": Action(results.finish_cleaning, "Cleaning the table", "result"),
    "replay": Action(new_rows.set_batch, "Applying the recipe", "apply"),
}
_PROJECT_GET_ENDPOINTS: dict[str, Endpoint] = {
    "": home.resume_project,
    "wait": endpoints.show_progress,
    "status": endpoints.get_status,
    "files/{name}": results.download_file,
    **{name: endpoints.make_view_endpoint(name, view) for name, view in _VIEWS.items()},
}
_PROJECT_POST_ENDPOINTS: dict[str, Endpoint] = {
    "delete": home.delete_project,
    "cancel": endpoints.cancel_job,
    "retry": endpoints.retry_page,
    "decide": review.record_answer,
    **{name: endpoints.make_action_endpoint(action) for name, action in _ACTIONS.items()},
}
ROUTES: list[BaseRoute] = [
    Route("/", home.show_index),
    Route("/home", home.show_home),
    Route("/report.css", _get_stylesheet),
    Route("/upload", home.upload_files, methods=["POST"]),
    Route("/example", home.open_example, methods=["POST"]),
    *(Route(f"/t/{{key}}/{path}", endpoint) for path, endpoint in _PROJECT_GET_ENDPOINTS.items()),
    *(
        Route(f"/t/{{key}}/{path}", endpoint, methods=["POST"])
        for path, endpoint in _PROJECT_POST_ENDPOINTS.items()
    ),
    Mount("/static", StaticFiles(packages=[("pulcro.web", "static")])),
]
