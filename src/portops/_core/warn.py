"""Warnings that point at the user's own line."""

import sys
import warnings
from collections.abc import Hashable, Iterator
from types import FrameType


def frames_to_caller() -> Iterator[FrameType]:
    """Yield the running frames, from here out to the first that is not portops' own."""
    frame: FrameType | None = sys._getframe(1)
    while frame:
        yield frame
        if not frame.f_globals.get("__name__", "").startswith(("portops.", "contextlib")):
            return
        frame = frame.f_back


def warn_caller(message: str, category: type[Warning] = RuntimeWarning) -> None:
    """Warn at the innermost line that is not portops' own."""
    warnings.warn(f"portops: {message}", category, stacklevel=len(list(frames_to_caller())))


class Warner:
    """Gives each kind of warning once for one function, whatever Python's filters let through."""

    def __init__(self) -> None:
        self.given: set[Hashable] = set()

    def warn(self, trap: Hashable, message: str) -> None:
        """Warn at the user's line, unless that has been done for this trap."""
        if trap not in self.given:
            warn_caller(message)
            self.given.add(trap)  # not if the warning was raised as an error
