"""Adapters to libraries with their own autodiff or laziness, each imported on first sight."""

from portops._core.backend import Backend


def attach_bridge(backend: Backend) -> None:
    """Adapt a new back end to its library."""
