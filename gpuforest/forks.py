"""A forked child cannot reach its parent's GPU. So a fork first brings to the host the forests that are only there."""

from __future__ import annotations

import concurrent.futures.thread  # noqa: F401  Its hook locks all thread pools, and must run after ours.
import os
import sys
import weakref
from typing import Any

from .forest import Forest

_on_gpus = weakref.WeakSet[Forest]()
_of_parent: list[Any] = []  # kept, since freeing a GPU's memory may call the driver


def keep_for_children(forest: Forest) -> None:
    if forest.gpu is not None:
        _on_gpus.add(forest)


def _download() -> None:
    """`subprocess` comes here if it has a `preexec_fn`, but its child runs another program."""
    caller = sys._getframe().f_back
    if caller is None or caller.f_globals.get("__name__") != "subprocess":
        for forest in list(_on_gpus):
            _ = forest.host


def _switch_to_copies() -> None:
    for forest in _on_gpus:
        if copy := vars(forest).get("cpu"):
            _of_parent.append(vars(forest).copy())
            vars(forest).clear()
            vars(forest).update(copy.arrays())
    _on_gpus.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_download, after_in_child=_switch_to_copies)
