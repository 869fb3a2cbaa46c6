"""The results so far, as a JSON file and as lines of output, and the clock that ends the run."""

from __future__ import annotations

import contextlib
import json
import multiprocessing
import os
import threading
import time
import traceback
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

Note = Callable[..., None]  # records its keyword arguments as facts about one step


def _in_words(facts: dict[str, Any]) -> str:
    shown = {key: value for key, value in facts.items() if key not in ("traceback", "output") and value != {}}
    rounded = json.loads(json.dumps(shown), parse_float=lambda text: float(f"{float(text):.4g}"))
    return ", ".join(f"{key} {value}" for key, value in rounded.items())


class Report:
    def __init__(self, path: Path, seconds: float) -> None:
        self._path, self._deadline, self._lock = path, time.monotonic() + seconds, threading.RLock()
        self._facts: dict[str, Any] = {"finished": False}
        self._steps: dict[str, dict[str, Any]] = {}
        self._running: str | None = None

    @property
    def failed(self) -> bool:
        return any("error" in facts for facts in self._steps.values())

    def seconds_left(self) -> float:
        return max(self._deadline - time.monotonic(), 0.0)

    def _record(self, known: dict[str, Any], facts: dict[str, Any]) -> None:
        """The file is replaced whole, so it can be read at any moment."""
        with self._lock:
            known.update(facts)
            draft = self._path.with_name(self._path.name + ".part")
            draft.write_text(json.dumps(self._facts | {"steps": self._steps}, indent=1) + "\n")
            draft.replace(self._path)

    def note(self, **facts: Any) -> None:
        """Record facts about the whole run."""
        self._record(self._facts, facts)
        print(_in_words(facts), flush=True)

    @contextlib.contextmanager
    def step(self, name: str) -> Iterator[Note]:
        """An error within is recorded, and the run goes on."""
        with self._lock:
            known, self._running = self._steps.setdefault(name, {}), name
        try:
            yield lambda **facts: self._record(known, facts)
        except Exception as error:
            self._record(known, {"error": f"{type(error).__name__}: {error}", "traceback": traceback.format_exc()})
        self._running = None
        print(f"{name}: {_in_words(known)}", flush=True)

    def _cut_off(self) -> None:
        """Compilers and kernels cannot be interrupted, so this ends the process."""
        with self._lock:
            try:
                self.note(cut_off_in=self._running)
                for child in multiprocessing.active_children():
                    child.kill()
            finally:
                os._exit(int(self.failed))

    @contextlib.contextmanager
    def cut_off_at_deadline(self) -> Iterator[None]:
        timer = threading.Timer(self.seconds_left(), self._cut_off)
        timer.start()
        try:
            yield
        finally:
            timer.cancel()
