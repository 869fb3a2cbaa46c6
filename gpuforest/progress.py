"""The progress bar."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator


@contextlib.contextmanager
def tree_progress(n_trees: int, verbose: int) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with each number of finished trees. Draws on standard error if `verbose`."""
    if not verbose:
        yield lambda n_done: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeRemainingColumn

    columns = ("Growing trees", BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(elapsed_when_finished=True))
    with Progress(*columns, console=Console(stderr=True), speed_estimate_period=3600) as bar:
        task = bar.add_task("", total=n_trees)
        yield lambda n_done: bar.advance(task, n_done)
