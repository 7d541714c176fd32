"""The New rows screen: validation of a batch, and the recipe applied to it."""

from pulcro import api
from pulcro.errors import PulcroError
from pulcro.pipeline.engine import validate_format
from pulcro.pipeline.options import ReadArguments
from pulcro.web.endpoints import Context, Query
from pulcro.web.form_data import Form
from pulcro.web.outputs import BATCH_ARCHIVE_NAME
from pulcro.web.pagination import TablePage
from pulcro.web.project_state import ProjectState
from pulcro.web.screens.home import split_recipe
from pulcro.web.screens.read import normalize_options, parse_text_options
from pulcro.web.session import IncompleteChange
from pulcro.web.stage_cache import StageError


def show_new_rows(state: ProjectState, query: Query) -> Context | str:
    batch, applied, error = state.project.batch, None, None
    if not (batch.recipe or state.is_finished):
        return "result"
    try:
        applied = state.get_applied_batch() if batch.data else None
    except StageError as stage_error:
        error = str(stage_error)
    tab = query.get("part", "")
    table = applied.tables.get(tab) if applied else None
    return {
        "applied": applied,
        "error": error or (applied and applied.error),
        "archive": BATCH_ARCHIVE_NAME,
        "tab": "" if table is None else tab,
        "table_page": None if table is None else TablePage.from_table(table, query),
    }


def set_batch(state: ProjectState, form: Form) -> ProjectState:
    """Apply the fields that `form` has. An omitted file stays as it was."""
    batch = state.project.batch
    recipe, data = split_recipe(form.files.get("data", ()), state.directory)
    if "recipe" in form.files:
        recipe = form.get_file("recipe")
        api.load(recipe.get_path(state.directory))
    options = batch.read_options | parse_text_options(form, set(ReadArguments.model_fields))
    # A rename holds only for the file and the recipe for which it was chosen.
    renames = {} if data or recipe else _parse_renames(form) if "renamed" in form.values else None
    batch = batch.with_fields(
        data=data or batch.data,
        recipe=recipe or (None if form.get_text("remove") and state.project.data else batch.recipe),
        read_options=normalize_options(ReadArguments, options),
        renames=batch.renames if renames is None else renames,
        quarantines=bool(form.get_texts("quarantine"))
        if "quarantine" in form.values
        else batch.quarantines,
        output_format=validate_format(form.get_text("format") or batch.output_format),
    )
    if not (batch.recipe or state.is_finished):
        raise PulcroError("There is no recipe yet. Finish the cleaning first.")
    state = state.with_changes(batch=batch)
    if batch.data and (applied := state.get_applied_batch()).error:
        if applied.summary["renames"] and applied.summary["extra_columns"]:
            raise IncompleteChange(state, "apply")
        raise PulcroError(applied.error)
    return state


def _parse_renames(form: Form) -> dict[str, str]:
    pairs = [(old, new) for new, old in form.get_pairs("recipe_name", "renamed").items() if old]
    if len(dict(pairs)) < len(pairs):
        raise PulcroError("A column of the new rows was chosen twice. Give each one match.")
    return dict(pairs)
