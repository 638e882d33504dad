"""Warnings that point at the user's own line."""

import sys
import warnings
from types import FrameType


def warn_caller(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Warn at the innermost line that is not portops' own."""
    frame: FrameType | None = sys._getframe()
    level = 1
    while frame and frame.f_globals.get("__name__", "").startswith(("portops.", "contextlib")):
        frame, level = frame.f_back, level + 1
    warnings.warn(f"portops: {message}", category, stacklevel=level)
