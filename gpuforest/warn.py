"""Warnings that point at the user's line, however deep in the package they arise."""

import sys
import warnings
from types import FrameType


def warn(message: str, category: type[Warning] = UserWarning) -> None:
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__", "").startswith("gpuforest."):
        level, frame = level + 1, frame.f_back
    warnings.warn(message, category, stacklevel=level)
