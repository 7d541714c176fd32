"""Selection of the local engine or of Dask, whose packages are optional."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any

from pulcro.errors import PulcroError
from pulcro.pipeline.dataset import is_dask
from pulcro.pipeline.engine import Engine
from pulcro.pipeline.local_engine import LocalEngine
lazy from pulcro.distributed.engine import DaskEngine


def select_engine(
    data: Any, name: str, scheduler: str | None, output_path: Path | None = None
) -> Engine[Any, Any]:
    """Return the engine called `name`. A `scheduler`, or a Dask DataFrame, implies Dask."""
    if name not in ("local", "dask"):
        raise PulcroError(f'There is no engine "{name}". Choose from "local" and "dask".')
    if name == "local" and not scheduler and not is_dask(data):
        return LocalEngine()
    if not all(map(find_spec, ("dask", "distributed", "pandas"))):
        raise PulcroError(
            'A cluster needs more packages. In the pulcro directory, run: pip install ".[dask]"'
        )
    return DaskEngine(scheduler, output_path)
