"""Progress observers are notified of every compilation."""

from pulcro.kernels.compilation import compile_kernel
from pulcro.runtime.parallel import limit_threads
from pulcro.runtime.progress import observe_progress, report_progress
from pulcro.runtime.workers import map_parallel

COMPILING_MESSAGE = "Compiling (first run only)"


def make_uncached_kernel():
    """Return a kernel that has no source file, and so cannot be cached."""
    return compile_kernel()(eval("lambda: 7"))


def test_compilation_is_reported_once_per_step_from_any_thread():
    messages = []
    with observe_progress(messages.append), limit_threads(2):
        kernels = map_parallel(lambda _: make_uncached_kernel(), range(2))
        report_progress("Step 2")
        assert [kernel() for kernel in kernels] == [7, 7]
        report_progress("Step 3")
        make_uncached_kernel()()
    make_uncached_kernel()()
    assert messages == [COMPILING_MESSAGE, "Step 2", "Step 3", COMPILING_MESSAGE]
