"""Records what CuPy calls and kernels return, so that one thread's host code can run again without them."""

from __future__ import annotations

import contextlib
import contextvars
import functools
from collections.abc import Callable, Iterator
from typing import Any

_deck: contextvars.ContextVar[Callable[..., Any] | None] = contextvars.ContextVar("deck", default=None)


def taped(function: Callable[..., Any]) -> Callable[..., Any]:
    """Marks work of the device."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        deck = _deck.get()
        return deck(function, args, kwargs) if deck else function(*args, **kwargs)

    return call


@contextlib.contextmanager
def _using(deck: Callable[..., Any] | None) -> Iterator[None]:
    token = _deck.set(deck)
    try:
        yield
    finally:
        _deck.reset(token)


@contextlib.contextmanager
def recording() -> Iterator[list[tuple[str, Any]]]:
    """Gives the name and result of each call so far, but not of those within another."""
    results = []

    def record(function: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        with _using(None):
            results.append((function.__name__, function(*args, **kwargs)))
        return results[-1][1]

    with _using(record):
        yield results


@contextlib.contextmanager
def replaying(results: list[tuple[str, Any]]) -> Iterator[None]:
    """The code must make the calls that it made before."""
    left = iter(results)

    def replay(function: Callable[..., Any], *_: Any) -> Any:
        name, result = next(left)
        assert name == function.__name__, f"{function.__name__} was called in the place of {name}"
        return result

    with _using(replay):
        yield
    assert next(left, None) is None, "the replay made fewer calls"
