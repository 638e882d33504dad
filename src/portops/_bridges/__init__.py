"""Adapters to libraries with their own autodiff or laziness, each imported on first sight."""

import importlib

from portops._bridges import dynamo
from portops._core.backend import Backend

dynamo.set_marks()


def attach_bridge(backend: Backend) -> None:
    """Adapt a new back end to its library."""
    if backend.name in ("torch", "jax", "dask"):
        importlib.import_module(f"portops._bridges.{backend.name}").attach(backend)
