"""Progress messages, which any layer may report, and the estimate of the remaining time."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum

from pulcro.kernels.compile_events import observe_compilation
from pulcro.runtime.parallel import raise_if_cancelled

COMPILING_MESSAGE = "Compiling (first run only)"
# Below this fraction of the work, an extrapolated time would mostly reflect start-up.
MIN_EXTRAPOLATED_FRACTION = 0.1


class Stage(StrEnum):
    READING = "Reading"
    ANALYSIS = "Analyzing"
    SELECTION = "Selecting steps"
    CHECKS = "Checking all rows"
    VALIDATION = "Validating"
    TRANSFORM = "Applying the recipe"
    SCORING = "Scoring on the held-out rows"
    WRITING = "Writing"


class Progress(str):
    """The description of work that starts."""

    stage: Stage | None = None
    # how much of the current stage is complete
    fraction: float | None = None
    # whether the run is held up by something other than its work
    is_delay: bool = False


_observer: ContextVar[Callable[[Progress], None] | None] = ContextVar("observer", default=None)


def report_progress(text: str, fraction: float | None = None, *, is_delay: bool = False) -> None:
    """Report the start of a `Stage`, or of work within one. Raise Cancelled if it was cancelled."""
    raise_if_cancelled()
    if observer := _observer.get():
        observer(_make_progress(text, fraction, is_delay))


def _make_progress(text: str, fraction: float | None, is_delay: bool) -> Progress:
    progress = Progress(text)
    progress.stage = text if isinstance(text, Stage) else None
    progress.fraction, progress.is_delay = fraction, is_delay
    return progress


@contextmanager
def observe_progress(observer: Callable[[Progress], None]) -> Iterator[None]:
    """Pass the block's progress messages to `observer`, including those for JIT compilation."""
    compiling = _make_progress(COMPILING_MESSAGE, None, is_delay=True)
    last_key = None

    def report_if_changed(progress: Progress) -> None:
        nonlocal last_key
        if (progress, progress.fraction) != last_key:
            last_key = progress, progress.fraction
            observer(progress)

    with (
        _observer.set(report_if_changed),
        observe_compilation(lambda: report_if_changed(compiling)),
    ):
        yield


class ProgressEstimator:
    """Converts progress messages to the completed fraction of a run and its remaining time.

    `weights` lists the stages of the run in order, each with its typical share of the time.
    """

    def __init__(self, weights: Mapping[Stage, float]) -> None:
        self._spans, start, total = {}, 0.0, sum(weights.values())
        for stage, weight in weights.items():
            self._spans[stage] = start, start + weight / total
            start += weight / total
        self.stage: Stage | None = None
        self.fraction, self._total_seconds = 0.0, 0.0

    def add_progress(self, progress: Progress, elapsed_seconds: float) -> None:
        # An earlier stage can recur within a later one, as when test rows are read.
        if progress.stage in self._spans and self._spans[progress.stage][0] >= self.fraction:
            self.stage = progress.stage
        if self.stage and progress.stage in (None, self.stage):
            start, stop = self._spans[self.stage]
            fraction = start + (stop - start) * (progress.fraction or 0)
            if fraction > self.fraction:
                self.fraction, self._total_seconds = fraction, elapsed_seconds / fraction

    def estimate_remaining_seconds(self, elapsed_seconds: float) -> float | None:
        """Count down from the last message, but leave the later stages their share of the time."""
        if not self.stage or self.fraction < MIN_EXTRAPOLATED_FRACTION:
            return None
        stage_stop = self._spans[self.stage][1]
        return max(self._total_seconds, elapsed_seconds / stage_stop) - elapsed_seconds
